// The stages of the PNG decoder, in the order in which they run. The first two give each image one thread block.
#pragma once

#include "common/png/job.h"
#include "hip/compat.h"

namespace torch_rocal::png {

// What every kernel is given.
struct Batch {
  uint8_t* workspace;
  uint8_t* pixels;
  int32_t* damaged;
  Offset<ImageJob> images;

  template <class T>
  TR_DEVICE T* operator[](Offset<T> offset) const {
    return offset.in(workspace);
  }
  TR_DEVICE const ImageJob& image(uint32_t job) const { return (*this)[images][job]; }
  TR_DEVICE void flag(const ImageJob& image) const { atomicOr(damaged + image.sample, 1); }
};

void inflate_streams(const Plan& plan, const Batch& batch, hipStream_t stream);
void unfilter_rows(const Plan& plan, const Batch& batch, hipStream_t stream);
void convert_pixels(const Plan& plan, const Batch& batch, hipStream_t stream);

}  // namespace torch_rocal::png
