// Gives each anchor of each sample its box. One thread has one anchor, and a thread block stays in one sample, so that
// its threads read the same box at the same time.
#include "hip/matching/stages.h"

namespace torch_rocal::matching {
namespace {

constexpr uint32_t kThreads = 256;

__global__ void __launch_bounds__(kThreads) assign_kernel(Job job, uint32_t slices) {
  const uint32_t sample = blockIdx.x / slices, anchor = blockIdx.x % slices * kThreads + threadIdx.x;
  if (anchor < job.anchor_count) job.matches[int64_t{sample} * job.anchor_count + anchor] = job.match(sample, anchor);
}

}  // namespace

void assign_boxes(const Job& job, hipStream_t stream) {
  const uint32_t slices = ceil_div(job.anchor_count, kThreads);
  launch(assign_kernel, int64_t{slices} * job.sample_count, kThreads, 0, stream, job, slices);
}

}  // namespace torch_rocal::matching
