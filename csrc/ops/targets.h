// Makes tensors of the targets that have followed a batch.
#pragma once

#include "host/plan/targets.h"
#include "ops/source.h"

namespace torch_rocal::plan {

enum class Wanted { kChanged, kAll, kAllOnDevice };

// Gives a table with an `Outcome` for each target, the flags of the rows that are alive, the values, and the masks.
// Masks are on the device, and are moved in parts of about `budget` bytes. `files` has those that are files.
std::vector<Tensor> write_targets(const Backend& backend, const std::vector<Targets>& samples, const Given& given,
                                  Wanted wanted, int64_t budget, engine::Source* files = nullptr);

}  // namespace torch_rocal::plan
