// What the files that lower operations share.
#pragma once

#include <unordered_map>

#include "host/augment/lowering.h"
#include "host/errors.h"

namespace torch_rocal::augment {

using Arguments = const double*;
using Operations = std::unordered_map<std::string_view, Operation>;

// What becomes of a step's results. Floats are always rounded to their type.
enum Finish {
  kExact,        // They are among the step's inputs.
  kCast,         // As torch casts: levels are cut short, and wrap around. Those of 16 bits are clamped instead.
  kClampedDown,  // Clamped; levels are rounded down, as in torchvision's colour steps.
  kClamped,      // Clamped; levels are rounded to the nearest.
  kRounded,      // Levels as above; floats may leave [0, 1].
};

inline bool make(Step& step, const Context& context, Op op, Finish finish, std::initializer_list<double> numbers = {}) {
  constexpr Rounding kForLevels[] = {Rounding::kNone, Rounding::kWrap, Rounding::kDown, Rounding::kNearest,
                                     Rounding::kNearest};
  constexpr Rounding kForType[] = {Rounding::kNone, Rounding::kFloat16, Rounding::kBfloat16, Rounding::kNone};
  const bool is_whole = has_levels(context.type);
  if (finish == kCast && context.type == Type::kUint16) finish = kClampedDown;
  step.op = op;
  step.clamps = finish == kClampedDown || finish == kClamped || (finish == kRounded && is_whole);
  step.rounding = is_whole || finish == kExact ? kForLevels[finish] : kForType[int(context.type)];
  std::copy(numbers.begin(), numbers.end(), step.numbers);
  return true;
}

inline int32_t integer(double value, double low, double high, const Context& context, const char* name) {
  if (!(value >= low && value <= high)) refuse_image(context.image, std::string("has ") + name + " out of range");
  return int32_t(value);
}

// Returns where they start in the batch's weights.
inline uint32_t add_table(Context& context, const float* values, int64_t count) {
  const size_t start = context.weights.size();
  require(start + count <= INT32_MAX, "the steps of a batch have too many values");
  context.weights.insert(context.weights.end(), values, values + count);
  return uint32_t(start);
}

inline Operation with_data(Operation operation) { return operation.takes_data = true, operation; }
inline Operation around(Lowering lower) { return {lower, true}; }

// Those of pillow.cpp, and its part in "project".
Operations pillow_operations();
bool project_as_pillow(Arguments a, Context& context, Step& step);

}  // namespace torch_rocal::augment
