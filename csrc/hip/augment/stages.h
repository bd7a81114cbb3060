// The kernels of one round of augmentation.
#pragma once

#include "common/augment/job.h"
#include "hip/compat.h"

namespace torch_rocal::augment {

void summarize(const Batch& batch, const Round& round, hipStream_t stream);
void run_light(const Batch& batch, const Tasks& tasks, hipStream_t stream);
void run_plain(const Batch& batch, const Tasks& tasks, hipStream_t stream);
void run_warps(const Batch& batch, const Tasks& tasks, hipStream_t stream);
void run_filters(const Batch& batch, const Tasks& tasks, int32_t most_taps, hipStream_t stream);
void run_as_pillow(const Batch& batch, const Tasks& tasks, hipStream_t stream);

}  // namespace torch_rocal::augment
