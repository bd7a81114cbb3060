// What the back ends share of the filters, which are separable.
#pragma once

#include "common/augment/pixels.h"

namespace torch_rocal::augment {

// The index that stands for one beyond the image.
TR_INLINE int32_t folded(int32_t index, int32_t length, bool reflects) {
  if (uint32_t(index) < uint32_t(length)) return index;
  if (!reflects || length == 1) return clamp(index, 0, length - 1);
  const int32_t period = 2 * (length - 1), phase = (index < 0 ? -index : index) % period;
  return phase < length ? phase : period - phase;
}

// Takes the sums of 3 x 3 pixels. Pillow's smoothing counts the middle one five times, and leaves the edge alone.
template <int kCount>
TR_INLINE void sharpen(const Image& source, const Step& step, Pixels<kCount>& sums) {
  Pixels<kCount> own{{}, sums.y, sums.x};
  load(source, own);
  const bool inner_row = own.y > 0 && own.y < source.height - 1, has_levels = source.type == Type::kUint8;
  const int32_t last = source.width - 1;
  const float smoothness = 1 - step.filter.sharpness;
  sums.map([&](float sum, int c, int i) TR_LAMBDA {
    const float value = own.values[c][i], smooth = (sum + 4 * value) * (1 / 13.f);
    const float change = ((has_levels ? nearest(smooth) : smooth) - value) * smoothness;
    return inner_row && own.x + i > 0 && own.x + i < last ? value + change : value;
  });
}

}  // namespace torch_rocal::augment
