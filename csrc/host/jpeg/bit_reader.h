// Reads a record's entropy-coded data on the CPU.
#pragma once

#include <cstring>

#include "common/base.h"

namespace torch_rocal::jpeg {

// Refills without a branch. The next code never has to wait for that, since 24 bits or more are always left.
class BitReader {
 public:
  static constexpr uint32_t kMaxSkip = 32;

  TR_INLINE explicit BitReader(const uint8_t* start) : next_(start) {
    refill();
    code_ = bits_;
  }

  TR_INLINE uint32_t window() const { return uint32_t(bits_ >> 32); }
  // Only its top 16 bits count.
  TR_INLINE uint32_t code() const { return uint32_t(code_ >> 32); }
  template <int kBits>
  TR_INLINE size_t pattern() const {
    return code_ >> (64 - kBits);
  }
  // The next `bits`, of which there must be one at least.
  TR_INLINE uint64_t peek(uint32_t bits) const { return bits_ >> (-bits & 63); }
  TR_INLINE bool is_past(const uint8_t* end) const { return (next_ - end) * 8 > int64_t{count_}; }

  TR_INLINE void skip(uint32_t bits) {
    code_ = bits_ <<= bits;
    count_ -= bits;
    refill();
  }

  // Shifts the next `bits`, which may be none or up to 64, into `gathered` from below.
  TR_INLINE void append_to(uint64_t& gathered, uint32_t bits) {
    if (__builtin_expect(bits > kMaxSkip, 0)) {
      gathered = gathered << kMaxSkip | window();
      skip(kMaxSkip);
      bits -= kMaxSkip;
    }
    gathered = gathered << bits | bits_ >> 1 >> (63 - bits);
    skip(bits);
  }

 private:
  TR_INLINE void refill() {
    uint64_t word;
    std::memcpy(&word, next_, sizeof(word));
    bits_ |= __builtin_bswap64(word) >> count_;
    next_ += (count_ ^ 63) >> 3;
    count_ |= 56;
  }

  const uint8_t* next_;
  uint64_t bits_ = 0, code_;
  uint32_t count_ = 0;
};

}  // namespace torch_rocal::jpeg
