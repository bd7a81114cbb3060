// The members of a tar file: V7, ustar, GNU or PAX.
#pragma once

#include <optional>
#include <string>

#include "host/formats/archive.h"

namespace torch_rocal::formats {

struct Member {
  enum Kind { kFile, kLink, kSparse, kOther };

  std::string name;
  Kind kind;
  int64_t start, next;  // Of its first header, and of the next member's.
  Range data;
};

// The member whose headers start at `start`, or none at the end. Only the end marker tells a whole archive from one
// that was cut between members.
std::optional<Member> read_member(Archive& archive, int64_t start, bool needs_end_marker);

}  // namespace torch_rocal::formats
