// Lays out the workspace of the JPEG kernels, and cuts a batch into their tasks.
#pragma once

#include <vector>

#include "host/jpeg/request.h"
#include "host/tasks.h"
#include "host/uploads.h"

namespace torch_rocal::jpeg {

class Planner {
 public:
  // Requests in the order of their records need the fewest uploads.
  void add(const Request& request);
  void clear();

  // No less than the workspace takes. The figures of several batches add up to no less than that of their union.
  int64_t workspace_bound() const;

  const Uploads& uploads() const { return uploads_; }

  // Writes the lists that go to `Plan::lists` in the workspace. Call it once.
  Plan finish(Mode mode, Buffer& lists);

 private:
  enum Kind { kTable, kChunk, kSettle, kDc, kRefine, kBlock, kQuads, kKinds };

  template <class T>
  Offset<T> reserve(int64_t count);
  void add_scan(const Request& request, const Scan& scan, int64_t record);

  Uploads uploads_;
  std::vector<ImageJob> images_;
  std::vector<ScanJob> scans_;
  TaskList tasks_[kKinds];
  // The workspace's sections after the records. Offsets count from their own section until `finish`.
  int64_t scratch_bytes_ = 0, index_bytes_ = 0;
  int32_t max_scan_tables_ = 1;
};

}  // namespace torch_rocal::jpeg
