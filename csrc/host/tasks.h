// The tasks of one kernel launch, kept as runs until they are written out, since many plans are only measured.
#pragma once

#include "host/bytes.h"

namespace torch_rocal {

class TaskList {
 public:
  void add(Task task) { add(task, 1, 1); }
  // `first`, and then tasks whose `y` is `step` greater each time, for as long as that stays under `first.y + length`.
  void add(Task first, uint32_t length, uint32_t step) {
    runs_.push_back({first, ceil_div(length, step), step});
    count_ += runs_.back().count;
  }

  int64_t count() const { return count_; }

  void clear() {
    runs_.clear();
    count_ = 0;
  }

  // `buffer` will lie at `base` in the workspace.
  List<Task> write(Buffer& buffer, int64_t base) const {
    const Offset<Task> place = buffer.add<Task>(count_);
    Task* out = place.in(buffer.data());
    for (const Run run : runs_) {
      for (uint32_t i = 0; i < run.count; ++i) *out++ = {run.first.job, run.first.x, run.first.y + i * run.step};
    }
    return {{base + place.bytes}, count_};
  }

 private:
  struct Run {
    Task first;
    uint32_t count, step;
  };

  std::vector<Run> runs_;
  int64_t count_ = 0;
};

}  // namespace torch_rocal
