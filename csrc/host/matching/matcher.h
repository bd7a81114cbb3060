// The CPU back end's matching of anchors.
#pragma once

#include "common/matching/job.h"

namespace torch_rocal::matching {

void match_on_cpu(const Job& job);

}  // namespace torch_rocal::matching
