#include "host/matching/matcher.h"

#include "host/pool.h"

namespace torch_rocal::matching {
namespace {

constexpr uint32_t kSliceAnchors = 4096;

Best find_best_anchor(const Job& job, const Box& box) {
  Best best = 0;
  for (uint32_t i = 0; i < job.anchor_count; ++i) best = greater(best, best_of(overlap_of(box, job.anchors[i]), i));
  return best;
}

}  // namespace

void match_on_cpu(const Job& job) {
  if (job.rule != Rule::kThresholds) {
    parallel_for(job.box_count, [&](int64_t box) { job.bests[box] = find_best_anchor(job, job.boxes[box]); });
  }
  const int64_t slices = ceil_div(job.anchor_count, kSliceAnchors);
  parallel_for(slices * job.sample_count, [&](int64_t task) {
    const uint32_t sample = uint32_t(task / slices), first = uint32_t(task % slices) * kSliceAnchors;
    int64_t* matches = job.matches + int64_t{sample} * job.anchor_count;
    for (uint32_t i = first; i < lesser(first + kSliceAnchors, job.anchor_count); ++i)
      matches[i] = job.match(sample, i);
  });
}

}  // namespace torch_rocal::matching
