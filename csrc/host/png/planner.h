// Lays out the workspace of the PNG kernels.
#pragma once

#include "common/png/job.h"
#include "host/png/parser.h"
#include "host/tasks.h"
#include "host/uploads.h"

namespace torch_rocal::png {

class Planner {
 public:
  Planner(const uint8_t* records, Form form) : records_(records), form_(form) {}

  // Returns the bytes that its pixels take from `pixels` on, rounded up so that the next image is aligned too.
  int64_t add(int64_t record, uint32_t sample, Rect region, int64_t pixels);
  bool is_empty() const { return images_.empty(); }

  // No less than the workspace takes. The figures of several batches add up to no less than that of their union.
  int64_t workspace_bound() const { return bound_; }

  // Gives the records' way into the workspace, and the lists that go to `Plan::lists` there.
  Plan finish(Uploads& uploads, Buffer& lists) const;

 private:
  const uint8_t* records_;
  Form form_;
  std::vector<std::pair<int64_t, ImageJob>> images_;  // With their records. Scratch space counts from its own start.
  int64_t scratch_bytes_ = 0, bound_ = 0;
};

}  // namespace torch_rocal::png
