// A transform as plain data, which `_plan/ops.py` writes: ops on numbers, on the image and on its targets.
//
// An op reads constants and the results of earlier ones. It is run for one sample at a time, and touches no pixels.
#pragma once

#include <span>
#include <string_view>

#include "host/plan/targets.h"

namespace torch_rocal::plan {

// Numbers that ops look up, such as a parameter for each sample.
struct Table {
  const double* values;
  int64_t rows, columns;
};

// What was done to each of some images. `_plan/recipes.py` writes them.
struct Recipes {
  struct Entry {
    int64_t source;      // Its row in the group.
    int64_t start, end;  // In `numbers`.
    int64_t data;        // Where its own begin.
  };

  const char* names;      // A word for each kind of op.
  const double* numbers;  // For each op its kind, its count of arguments, and those.
  int64_t number_count;
  const float* data;  // The tables and patches of the steps that take some, in turn.
  int64_t data_count;
  const Entry* entries;
  int64_t count;
};

// What the ops of one sample work on.
struct Subject {
  Chain& image;
  int32_t plane;  // An image of two or over three channels is planned one channel at a time.
  const int64_t* keys;
  int64_t key_count;
  Targets* targets;     // May be null.
  const Field* fields;  // For each of the caller's operands, its part for this sample if that is on the host.
  int64_t field_count;
};

class Ops {
 public:
  // `names` has a word for each op. `code` has each one's counts of results and of arguments, and then the arguments:
  // the number of an earlier result, or `~k` for constant `k`.
  Ops(std::string_view names, const int64_t* code, size_t code_length, std::vector<double> constants,
      std::vector<Table> tables);

  // Returns the arguments of the last op, which are valid until this thread's next call.
  std::span<const double> run(const Subject& subject) const;

  struct Machine;
  struct Op {
    void (*run)(Machine& machine);
    const augment::Operation* step;
    uint32_t arguments, results;
  };

 private:
  std::vector<Op> ops_;
  std::vector<uint32_t> arguments_;  // Places among the constants, which the results follow.
  std::vector<double> constants_;
  std::vector<Table> tables_;
  size_t results_ = 0, most_arguments_ = 0;
};

// Runs recipes, whose ops have only constants for arguments, and no results.
class Replayer {
 public:
  explicit Replayer(const Recipes& recipes);

  void run(int64_t entry, Chain& image) const;

 private:
  const Recipes& recipes_;
  std::vector<Ops::Op> kinds_;
};

}  // namespace torch_rocal::plan
