// Where an image lies in a buffer.
#pragma once

#include "common/base.h"

namespace torch_rocal {

constexpr int kDown = 0, kAcross = 1;

// Counted in samples.
struct Placement {
  int64_t offset;
  int64_t strides[2];  // Down and across.
  int64_t channel_stride;

  TR_INLINE int64_t at(int32_t y, int32_t x) const { return offset + y * strides[kDown] + x * strides[kAcross]; }
};

}  // namespace torch_rocal
