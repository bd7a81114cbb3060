// The copies that bring some of a staging's records to the start of a workspace.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace torch_rocal {

class Uploads {
 public:
  struct Run {
    int64_t from, to, bytes;
  };

  // Returns its place in the workspace. Records in their own order need the fewest copies.
  int64_t add(int64_t record, int64_t bytes) {
    if (runs_.empty() || runs_.back().from + runs_.back().bytes != record) runs_.push_back({record, bytes_, 0});
    runs_.back().bytes += bytes;
    return std::exchange(bytes_, bytes_ + bytes);
  }

  void clear() { runs_.clear(), bytes_ = 0; }
  const std::vector<Run>& runs() const { return runs_; }
  int64_t bytes() const { return bytes_; }

 private:
  std::vector<Run> runs_;
  int64_t bytes_ = 0;
};

}  // namespace torch_rocal
