// Reads a scan's bits from global or shared memory, a word at a time.
#pragma once

#include "hip/compat.h"

namespace torch_rocal::jpeg {

// The 32 bits from `position` on.
TR_DEVICE uint32_t window_at(const uint32_t* words, uint32_t position) {
  return __funnelshift_l(swap_bytes(words[position / 32 + 1]), swap_bytes(words[position / 32]), position);
}

// `kSwapped` says that the words are already in the machine's byte order.
template <bool kSwapped = false>
class BitReader {
 public:
  TR_DEVICE BitReader(const uint32_t* words, uint32_t position)
      : words_(words), position_(position), high_(load(position / 32)), low_(load(position / 32 + 1)) {}

  TR_DEVICE uint32_t position() const { return position_; }
  TR_DEVICE uint32_t window() const { return __funnelshift_l(low_, high_, position_); }
  TR_DEVICE uint32_t code() const { return window(); }

  // At most 32 bits.
  TR_DEVICE void skip(uint32_t bits) {
    const uint32_t next = position_ + bits;
    if ((next ^ position_) & 32) {
      high_ = low_;
      low_ = load(next / 32 + 1);
    }
    position_ = next;
  }

 private:
  TR_DEVICE uint32_t load(uint32_t index) const { return kSwapped ? words_[index] : swap_bytes(words_[index]); }

  const uint32_t* words_;
  uint32_t position_, high_, low_;
};

}  // namespace torch_rocal::jpeg
