// A batch of images in one buffer.
#pragma once

#include <vector>

#include "common/placement.h"

namespace torch_rocal {

struct Size {
  int64_t height, width;

  bool operator==(const Size& other) const { return height == other.height && width == other.width; }
  bool operator!=(const Size& other) const { return !(*this == other); }
};

struct Images {
  std::vector<Placement> placements;
  std::vector<Size> sizes;
  int64_t extent;  // In samples. No access may reach this far.
};

// Whether `channels` samples of every pixel in `rect` lie in the buffer.
inline bool is_inside(const Placement& placement, const Rect& rect, int channels, int64_t extent) {
  const int64_t ranges[3][2] = {{rect.top, rect.bottom() - 1}, {rect.left, rect.right() - 1}, {0, channels - 1}};
  const int64_t strides[3] = {placement.strides[kDown], placement.strides[kAcross], placement.channel_stride};
  __int128 low = placement.offset, high = placement.offset;
  for (int i = 0; i < 3; ++i) {
    low += __int128{strides[i]} * ranges[i][strides[i] < 0];
    high += __int128{strides[i]} * ranges[i][strides[i] >= 0];
  }
  return low >= 0 && high < extent;
}

}  // namespace torch_rocal
