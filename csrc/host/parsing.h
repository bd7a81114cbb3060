// What the parsers of images share.
#pragma once

#include "host/bytes.h"

namespace torch_rocal {

// Bit positions, doubled, must fit in 32 bits.
constexpr size_t kMaxFileBytes = 128 << 20;
// The length of every record is a multiple of this.
constexpr int kRecordAlignment = 16;

struct ParseOptions {
  int64_t max_pixels;
  bool read_orientation;
};

// How the parts of a parser leave a file to Pillow.
struct Declined {
  const char* reason;
};

inline void expect(bool condition, const char* reason) {
  if (__builtin_expect(!condition, 0)) throw Declined{reason};
}

}  // namespace torch_rocal
