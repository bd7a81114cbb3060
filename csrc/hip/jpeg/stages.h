// The stages of the JPEG decoder, in the order in which they run.
//
// The first five reduce every scan to an index: the bit at which each block starts. After that no block depends on
// another, so only those in the region are decoded, and their coefficients never leave shared memory.
#pragma once

#include "common/jpeg/job.h"
#include "hip/compat.h"

namespace torch_rocal::jpeg {

// What every kernel is given.
struct Batch {
  uint8_t* workspace;
  uint8_t* pixels;
  int32_t* damaged;
  Offset<ImageJob> images;
  Offset<ScanJob> scans;

  template <class T>
  TR_DEVICE T* operator[](Offset<T> offset) const {
    return offset.in(workspace);
  }
  TR_DEVICE Task task(Offset<Task> tasks) const { return (*this)[tasks][blockIdx.x]; }
  TR_DEVICE const ImageJob& image(uint32_t job) const { return (*this)[images][job]; }
  TR_DEVICE const ScanJob& scan(uint32_t job) const { return (*this)[scans][job]; }
  TR_DEVICE void flag(uint32_t sample) const { atomicOr(damaged + sample, 1); }
};

void build_tables(const Plan& plan, const Batch& batch, hipStream_t stream);
void synchronize_spans(const Plan& plan, const Batch& batch, hipStream_t stream);
void index_blocks(const Plan& plan, const Batch& batch, hipStream_t stream);
void sum_dc(const Plan& plan, const Batch& batch, hipStream_t stream);
void index_refinements(const Plan& plan, const Batch& batch, hipStream_t stream);
void reconstruct_planes(const Plan& plan, const Batch& batch, hipStream_t stream);
void convert_pixels(const Plan& plan, const Batch& batch, hipStream_t stream);

}  // namespace torch_rocal::jpeg
