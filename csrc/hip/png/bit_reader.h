// Reads a DEFLATE stream, whose bits count from the low end of each byte.
#pragma once

#include "hip/compat.h"

namespace torch_rocal::png {

// The 32 bits from `position` on.
TR_DEVICE uint32_t window_at(const uint32_t* words, uint32_t position) {
  return __funnelshift_r(words[position / 32], words[position / 32 + 1], position);
}

TR_DEVICE uint32_t low_bits(uint32_t bits, uint32_t count) { return bits & ~(~0u << count); }

// It loads a word ahead, so that a walk seldom waits for memory.
class BitReader {
 public:
  TR_DEVICE BitReader(const uint32_t* words, uint32_t position)
      : words_(words),
        position_(position),
        low_(words[position / 32]),
        high_(words[position / 32 + 1]),
        next_(words[position / 32 + 2]) {}

  TR_DEVICE uint32_t position() const { return position_; }
  TR_DEVICE uint32_t window() const { return __funnelshift_r(low_, high_, position_); }

  // At most 32 bits.
  TR_DEVICE void skip(uint32_t bits) {
    const uint32_t next = position_ + bits;
    if ((next ^ position_) & 32) low_ = high_, high_ = next_, next_ = words_[next / 32 + 2];
    position_ = next;
  }

 private:
  const uint32_t* words_;
  uint32_t position_, low_, high_, next_;
};

}  // namespace torch_rocal::png
