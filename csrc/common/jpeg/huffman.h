// Look-up tables for Huffman codes (T.81 annex C), and how they are filled.
#pragma once

#include "common/jpeg/record.h"

namespace torch_rocal::jpeg {

constexpr int kLookupBits = 10;
constexpr int kLookupSize = 1 << kLookupBits;

// What a code stands for. Never zero, which marks the absence of one in a table.
struct Symbol {
  static constexpr uint32_t kEndOfBlock = 64;
  static constexpr uint32_t kInvalid = 127;

  uint32_t packed;

  TR_INLINE static Symbol make(uint32_t bits, uint32_t value_bits, uint32_t advance) {
    return {bits | value_bits << 5 | advance << 9};
  }
  TR_INLINE static Symbol invalid() { return make(kMaxCodeBits, 0, kInvalid); }

  // The length of the code and of the value after it.
  TR_INLINE uint32_t bits() const { return packed & 31; }
  TR_INLINE uint32_t value_bits() const { return (packed >> 5) & 15; }
  // Coefficients passed, the symbol's own included; or one of the two constants.
  TR_INLINE uint32_t advance() const { return packed >> 9; }
  TR_INLINE bool ends_block() const { return advance() >= kEndOfBlock; }
  TR_INLINE bool valid() const { return advance() != kInvalid; }

  // `window` holds the stream from the code's first bit on.
  TR_INLINE uint32_t raw_value(uint32_t window) const { return (window >> (32 - bits())) & ((1u << value_bits()) - 1); }
  // F.2.2.1: values in the lower half of their range are negative.
  TR_INLINE int32_t value(uint32_t window) const {
    const int32_t raw = raw_value(window), top = (1 << value_bits()) - 1;
    return 2 * raw > top ? raw : raw - top;
  }
  // G.1.2.2: the blocks that an end-of-band symbol ends, the current one included.
  TR_INLINE uint32_t run_length(uint32_t window) const { return (1u << value_bits()) + raw_value(window); }
};

// Values that 8-bit samples cannot give are invalid here, which keeps every coefficient within 16 bits.
TR_INLINE Symbol interpret(uint32_t byte, uint32_t code_bits, TableKind kind) {
  constexpr uint32_t kMaxDcBits = 11, kMaxAcBits = 10, kZeroRun = 0xF0;  // Tables F.1 and F.2.
  if (kind == TableKind::kDcThenAc || kind == TableKind::kDcOnly) {
    if (byte > kMaxDcBits) return Symbol::invalid();
    return Symbol::make(code_bits + byte, byte, kind == TableKind::kDcOnly ? Symbol::kEndOfBlock : 1);
  }
  const uint32_t run = byte >> 4, size = byte & 15;
  if (size > (kind == TableKind::kAcRefine ? 1 : kMaxAcBits)) return Symbol::invalid();
  if (size != 0 || byte == kZeroRun) return Symbol::make(code_bits + size, size, run + 1);
  const uint32_t run_bits = kind == TableKind::kAcSequential ? 0 : run;
  return Symbol::make(code_bits + run_bits, run_bits, Symbol::kEndOfBlock);
}

// Decodes one symbol at a time.
struct alignas(16) Codes {
  uint16_t short_codes[kLookupSize];
  uint16_t by_rank[kMaxSymbols];
  // For each length less one: the first 16-bit pattern beyond its codes, and what turns a code into its rank.
  uint32_t limits[kMaxCodeBits];
  int32_t rank_bases[kMaxCodeBits];

  // Only the top 16 bits of `window` are read.
  TR_INLINE Symbol lookup(uint32_t window) const {
    const uint32_t packed = short_codes[window >> (32 - kLookupBits)];
    if (__builtin_expect(packed != 0, 1)) return {packed};
    const uint32_t pattern = window >> 16;
    uint32_t index = kLookupBits;
    TR_UNROLL
    for (int i = kLookupBits; i < kMaxCodeBits; ++i) index += pattern >= limits[i];
    if (index == kMaxCodeBits) return Symbol::invalid();
    return {by_rank[rank_bases[index] + int32_t(pattern >> (kMaxCodeBits - 1 - index))]};
  }

  // Filling takes three steps, in this order: clear `short_codes`, `fill_lengths`, then `fill_symbol` for each rank.
  TR_INLINE void fill_lengths(const TableSpec& spec) {
    int32_t code = 0, rank = 0;
    for (int i = 0; i < kMaxCodeBits; ++i) {
      rank_bases[i] = rank - code;
      code += spec.counts[i];
      rank += spec.counts[i];
      limits[i] = code << (kMaxCodeBits - 1 - i);
      code *= 2;
    }
  }

  TR_INLINE void fill_symbol(const TableSpec& spec, int rank) {
    int bits = 0;
    for (int seen = 0; seen <= rank; seen += spec.counts[bits++]) {
      if (bits == kMaxCodeBits) return;
    }
    const auto packed = uint16_t(interpret(spec.symbols[rank], bits, spec.kind).packed);
    by_rank[rank] = packed;
    if (bits > kLookupBits) return;
    const int count = 1 << (kLookupBits - bits), first = (rank - rank_bases[bits - 1]) * count;
    for (int i = 0; i < count; ++i) short_codes[first + i] = packed;
  }
};

// A move through a block that decodes no values: bits in the low byte, coefficients passed in the next.
struct Stride {
  static constexpr uint32_t kEndOfBlock = 128;

  uint32_t packed;

  TR_INLINE static Stride of(Symbol symbol) {
    return {symbol.bits() | (symbol.ends_block() ? kEndOfBlock : symbol.advance()) << 8};
  }
  TR_INLINE uint32_t bits() const { return packed & 255; }
  TR_INLINE uint32_t advance() const { return packed >> 8; }
};

// Skips as many symbols of a sequential scan as one look-up can see, about two in a photograph.
struct alignas(16) Strides {
  uint32_t pairs[kLookupSize];  // The first symbol's stride, and above it the stride over all of them.

  // The longest known stride from coefficient `index` that stays in the block; zero if `Codes` must be asked.
  TR_INLINE Stride lookup(uint32_t window, uint32_t index) const {
    const uint32_t pair = pairs[window >> (32 - kLookupBits)];
    const bool fits = index + ((pair >> 24) & (Stride::kEndOfBlock - 1)) < kBlockSize;
    return {fits ? pair >> 16 : pair & 0xFFFF};
  }

  TR_INLINE void fill(const Codes& codes, TableKind kind, uint32_t pattern) {
    const Symbol first{codes.short_codes[pattern]};
    if (first.packed == 0 || !first.valid()) {
      pairs[pattern] = 0;
      return;
    }
    Stride all = Stride::of(first);
    while (kind == TableKind::kAcSequential && all.bits() < kLookupBits && all.advance() < kBlockSize) {
      const Symbol next{codes.short_codes[(pattern << all.bits()) & (kLookupSize - 1)]};
      const bool code_in_view = all.bits() + next.bits() - next.value_bits() <= kLookupBits;
      if (next.packed == 0 || !next.valid() || !code_in_view) break;
      all.packed += Stride::of(next).packed;
    }
    pairs[pattern] = Stride::of(first).packed | all.packed << 16;
  }
};

struct Table {
  Codes codes;
  Strides strides;
};

}  // namespace torch_rocal::jpeg
