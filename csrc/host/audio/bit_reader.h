// Reads FLAC's numbers, the highest bit first. Past the end of the bytes it finds zeros.
#pragma once

#include "host/bytes.h"

namespace torch_rocal::audio {

class BitReader {
 public:
  BitReader(Bytes bytes, size_t at) : bytes_(bytes), position_(8 * at) {}

  bool is_past_end() const { return position_ > 8 * bytes_.size; }

  // Moves on to a whole byte, and returns its place.
  size_t align() {
    position_ = round_up(position_, 8);
    return position_ / 8;
  }

  // `count` is from 1 to 32.
  uint32_t take(int count) { return uint32_t(advance(count) >> (64 - count)); }
  int32_t take_signed(int count) { return int32_t(int64_t(advance(count)) >> (64 - count)); }

  // The count of zeros before a one.
  uint32_t take_unary() {
    uint32_t zeros = 0;
    while (!is_past_end() && take(1) == 0) ++zeros;
    return zeros;
  }

  // Section 9.2.7.2. Several codes are taken from each load, since the next load has to wait for their lengths.
  void take_rice(int parameter, int32_t* values, const int32_t* end) {
    const uint32_t mask = (1u << parameter) - 1;
    BitReader reader = *this;  // In registers: the stores might change a member, for all that the compiler knows.
    while (values != end) {
      uint64_t word = reader.peek();
      int left = kPeekedBits;
      TR_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int zeros = __builtin_clzll(word | 1), length = zeros + 1 + parameter;
        if (length > left || values == end) break;
        *values++ = unfolded(uint32_t(zeros) << parameter | (uint32_t(word >> (64 - length)) & mask));
        word <<= length;
        left -= length;
      }
      reader.position_ += kPeekedBits - left;
      if (left != kPeekedBits) continue;
      const uint32_t high = reader.take_unary() << parameter;
      *values++ = unfolded(parameter == 0 ? high : high | reader.take(parameter));
    }
    *this = reader;
  }

 private:
  static constexpr int kPeekedBits = 57;

  static int32_t unfolded(uint32_t folded) { return int32_t(folded >> 1 ^ -(folded & 1)); }

  TR_INLINE uint64_t peek() const {
    const size_t at = position_ / 8;
    uint64_t word = 0;
    if (__builtin_expect(at + 8 <= bytes_.size, true)) {
      std::memcpy(&word, bytes_.data + at, 8);
      word = __builtin_bswap64(word);
    } else {
      for (size_t i = at; i < at + 8; ++i) word = word << 8 | (i < bytes_.size ? bytes_[i] : 0);
    }
    return word << position_ % 8;
  }

  uint64_t advance(int count) {
    const uint64_t word = peek();
    position_ += count;
    return word;
  }

  Bytes bytes_;
  size_t position_;
};

}  // namespace torch_rocal::audio
