// Batches as operators take them: dense, (N, C, H, W) with any strides, or ragged, (pixels, C) with a layout.
#pragma once

#include "host/images.h"
#include "ops/tensors.h"

namespace torch_rocal {

// The caller must check with `is_inside` that what it touches lies in the buffer.
inline Images locate(const Tensor& tensor, const std::optional<Tensor>& layout_tensor, int64_t count = kAnyRows) {
  require(layout_tensor ? tensor.dim() == 2 : tensor.dim() == 4 && (count == kAnyRows || tensor.size(0) == count),
          "images must be (N, C, H, W), or (pixels, C) with a layout");
  int64_t bytes;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &bytes));
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  std::optional<PerImage<Layout>> layout;
  if (layout_tensor) layout.emplace(*layout_tensor, "layout", count);
  count = layout ? layout->size() : sizes[0];
  Images images{std::vector<Placement>(count), std::vector<Size>(count),
                bytes / int64_t(tensor.element_size()) - tensor.storage_offset()};
  for (int64_t i = 0; i < count; ++i) {
    if (layout) {
      const Layout& row = (*layout)[i];
      images.sizes[i] = {row.height, row.width};
      images.placements[i] = {
          row.offset * strides[0], {row.strides[0] * strides[0], row.strides[1] * strides[0]}, strides[1]};
    } else {
      images.sizes[i] = {sizes[2], sizes[3]};
      images.placements[i] = {i * strides[0], {strides[2], strides[3]}, strides[1]};
    }
  }
  return images;
}

}  // namespace torch_rocal
