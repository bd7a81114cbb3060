// The stages of matching anchors, in the order in which they run.
#pragma once

#include "common/matching/job.h"
#include "hip/compat.h"

namespace torch_rocal::matching {

void find_best_anchors(const Job& job, hipStream_t stream);
void assign_boxes(const Job& job, hipStream_t stream);

}  // namespace torch_rocal::matching
