// Entropy decoding of a block's AC coefficients on the CPU (T.81 F.2.2 and G.2). The results, and what counts as
// damage, are those of `common/jpeg/blocks.h`. These loops are shaped to leave few branches that depend on the data.
#pragma once

#include <array>

#include "common/jpeg/blocks.h"
#include "host/jpeg/bit_reader.h"
#include "host/jpeg/block.h"
#include "host/jpeg/lookups.h"

namespace torch_rocal::jpeg {

// Takes `bits`, and returns the last `size` of them with a one in front. That is the length of an end-of-band run
// (G.1.2.2), and tells the values of all sizes apart.
TR_INLINE uint32_t take_marked(BitReader& reader, uint32_t bits, uint32_t size) {
  const uint32_t mark = 1u << size, raw = uint32_t(reader.peek(bits)) & (mark - 1);
  reader.skip(bits);
  return mark | raw;
}

// F.2.2.1: the value that a marked number stands for.
inline constexpr auto kExtended = [] {
  std::array<int16_t, 2 << 10> values{};
  for (int size = 1; size <= 10; ++size) {
    const int top = (1 << size) - 1;
    for (int raw = 0; raw <= top; ++raw) values[1 << size | raw] = int16_t(2 * raw > top ? raw : raw - top);
  }
  return values;
}();

// The AC coefficients of a sequential scan, or the first pass over a band. Calls `set(index, value)`, also for some
// of the zeros. Returns the count of blocks that it ended, or `kDamaged`.
template <class Set>
TR_INLINE uint32_t read_band(BitReader& reader, const Lookups& lookups, size_t first, size_t last, Set set) {
  const Pairs::Entry* const entries = lookups.pairs.entries;
  for (size_t done = first - 1;;) {
    Pairs::Entry next = entries[reader.pattern<Pairs::kBits>()];
    while (done + next.advance < last) {
      const Pairs::Entry pair = next;
      const int32_t last_value = kExtended[take_marked(reader, pair.bits, pair.last_value_bits())];
      next = entries[reader.pattern<Pairs::kBits>()];  // Before the stores, which could hold it up.
      set(done + 1 + pair.lead_run(), pair.lead_value);
      set(done += pair.advance, last_value);
    }
    if (done + next.advance - kThenEnds < last) {
      set(done + 1 + next.lead_run(), next.lead_value);
      return take_marked(reader, next.bits, next.last_value_bits());
    }
    // The band's last coefficient, a long code, or damage.
    const Symbol symbol = lookups.codes.lookup(reader.code());
    const uint32_t marked = take_marked(reader, symbol.bits(), symbol.value_bits());
    done += symbol.advance();
    if (done > last) return symbol.advance() == Symbol::kEndOfBlock ? marked : kDamaged;
    set(done, kExtended[marked]);
    if (done == last) return 1;
  }
}

// Passes over the AC coefficients of a sequential scan. Returns false at an invalid code.
TR_INLINE bool skip_band(BitReader& reader, const Lookups& lookups) {
  constexpr size_t kLast = kBlockSize - 1;
  for (size_t done = 0;;) {
    const Skips::Entry& skip = lookups.skips.entries[reader.pattern<Skips::kBits>()];
    const size_t reached = done + skip.advance;
    if (__builtin_expect(reached < kLast, 1) || reached - kThenEnds < kLast) {
      reader.skip(skip.bits);
      if (reached >= kLast) return true;
      done = reached;
      continue;
    }
    const Symbol symbol = lookups.codes.lookup(reader.code());
    reader.skip(symbol.bits());
    done += symbol.advance();
    if (done >= kLast) return symbol.valid();
  }
}

// The indices of a mask's set bits, in rising order.
class IndexList {
 public:
  TR_INLINE explicit IndexList(uint64_t mask) {
    TR_UNROLL
    for (uint64_t base = 0; base < kBlockSize; base += 8) {
      const uint8_t byte = uint8_t(mask >> base);
      const uint64_t indices = kOfByte[byte] + base * 0x0101010101010101;
      std::memcpy(indices_ + size_, &indices, sizeof(indices));
      size_ += __builtin_popcount(byte);
    }
  }

  TR_INLINE uint32_t size() const { return size_; }
  TR_INLINE uint32_t operator[](size_t number) const { return indices_[number]; }

 private:
  static constexpr auto kOfByte = [] {
    std::array<uint64_t, 256> lists{};
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 7; bit >= 0; --bit) lists[byte] = byte >> bit & 1 ? lists[byte] << 8 | bit : lists[byte];
    }
    return lists;
  }();

  uint8_t indices_[kBlockSize];
  uint32_t size_ = 0;
};

// The symbols of a later pass over a band, each with the correction bits of the coefficients that it passes. Those
// are gathered in `corrections`, and `next` is left at the first coefficient that has not been passed.
template <class Set>
TR_INLINE uint32_t read_refining_symbols(BitReader& reader, const Codes& codes, uint64_t zero_mask, uint32_t& next,
                                         uint32_t last, uint64_t& corrections, Set set) {
  const IndexList zeros(zero_mask);
  for (uint32_t passed = 0; next <= last;) {
    const Symbol symbol = codes.lookup(reader.code());
    const uint32_t marked = take_marked(reader, symbol.bits(), symbol.value_bits());
    passed += symbol.advance();
    if (passed > zeros.size()) return symbol.advance() == Symbol::kEndOfBlock ? marked : kDamaged;
    const uint32_t index = zeros[passed - 1];
    reader.append_to(corrections, index - (next + symbol.advance() - 1));
    set(index, kExtended[marked]);
    next = index + 1;
  }
  return 1;
}

// Moves each coefficient in `indices` a step away from zero if its bit is set. The last one has the lowest bit.
TR_INLINE void apply_corrections(Block& block, uint64_t indices, uint64_t corrections, uint32_t shift) {
  if (corrections == 0) return;
  for (corrections <<= 64 - __builtin_popcountll(indices); corrections != 0; corrections <<= 1) {
    int16_t& value = block[lowest_bit(indices)];
    const int32_t step = int32_t(corrections >> 63) << shift, sign = value >> 15;
    value = int16_t(value + ((step ^ sign) - sign));
    indices &= indices - 1;
  }
}

}  // namespace torch_rocal::jpeg
