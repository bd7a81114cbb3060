// The stages of resampling, in the order in which they run.
#pragma once

#include "common/resample/job.h"
#include "hip/compat.h"

namespace torch_rocal::resample {

void compute_taps(const Plan& plan, uint8_t* workspace, hipStream_t stream);
void convolve_tiles(const Plan& plan, uint8_t* workspace, const void* source, void* output, hipStream_t stream);

}  // namespace torch_rocal::resample
