// Finds each box's best anchor. A thread block takes a few boxes, which every thread keeps in registers so that an
// anchor is read once for all of them, and a slice of the anchors. The slices meet in an atomic maximum.
#include "hip/matching/stages.h"

namespace torch_rocal::matching {
namespace {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kBoxes = 4;
constexpr uint32_t kSliceAnchors = 16 * kThreads;

struct Shared {
  Best bests[kBoxes][kThreads];
};

__global__ void __launch_bounds__(kThreads) bests_kernel(Job job, uint32_t slices) {
  const uint32_t first_box = blockIdx.x / slices * kBoxes, first_anchor = blockIdx.x % slices * kSliceAnchors;
  Box boxes[kBoxes];
  Best bests[kBoxes] = {};
  TR_UNROLL
  for (uint32_t i = 0; i < kBoxes; ++i) boxes[i] = job.boxes[lesser(first_box + i, job.box_count - 1)];

  const uint32_t end = lesser(first_anchor + kSliceAnchors, job.anchor_count);
  for (uint32_t number = first_anchor + threadIdx.x; number < end; number += kThreads) {
    const Box anchor = job.anchors[number];
    TR_UNROLL
    for (uint32_t i = 0; i < kBoxes; ++i) bests[i] = greater(bests[i], best_of(overlap_of(boxes[i], anchor), number));
  }

  auto& shared = shared_memory<Shared>();
  TR_UNROLL
  for (uint32_t i = 0; i < kBoxes; ++i) shared.bests[i][threadIdx.x] = bests[i];
  __syncthreads();
  for (uint32_t half = kThreads / 2; half != 0; half /= 2) {
    if (threadIdx.x < half) {
      TR_UNROLL
      for (auto& row : shared.bests) row[threadIdx.x] = greater(row[threadIdx.x], row[threadIdx.x + half]);
    }
    __syncthreads();
  }
  if (threadIdx.x < lesser(kBoxes, job.box_count - first_box)) {
    atomicMax(job.bests + first_box + threadIdx.x, shared.bests[threadIdx.x][0]);
  }
}

}  // namespace

void find_best_anchors(const Job& job, hipStream_t stream) {
  if (job.rule == Rule::kThresholds || job.box_count == 0) return;
  const uint32_t slices = ceil_div(job.anchor_count, kSliceAnchors);
  check(hipMemsetAsync(job.bests, 0, job.box_count * sizeof(Best), stream));
  launch(bests_kernel, int64_t{slices} * ceil_div(job.box_count, kBoxes), kThreads, sizeof(Shared), stream, job,
         slices);
}

}  // namespace torch_rocal::matching
