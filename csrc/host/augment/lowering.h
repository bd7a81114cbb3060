// From the steps that operators name to the steps that kernels run.
#pragma once

#include <string_view>
#include <vector>

#include "common/augment/job.h"
#include "host/images.h"

namespace torch_rocal::augment {

constexpr int kMaxArguments = 15;

// An image, as its steps so far leave it.
struct Context {
  int64_t image;           // Its sample's place in the batch, for messages.
  int32_t frame;           // Within its clip.
  Size source_size, size;  // They differ before a warp that changes the size.
  int32_t channels;
  Type type;
  std::vector<float>& weights;  // The batch's.
};

// Fills in `step`, which has `white` and is otherwise zero, and updates `context`. Returns false for a step that would
// change nothing. `arguments` are `kMaxArguments` finite numbers.
using Lowering = bool (*)(const double* arguments, Context& context, Step& step);

// Throws for an unknown name.
Lowering lowering_of(std::string_view name);

}  // namespace torch_rocal::augment
