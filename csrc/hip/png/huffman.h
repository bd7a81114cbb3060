// A canonical Huffman code (RFC 1951, 3.2.2) in shared memory, which all threads of a block build together.
#pragma once

#include "hip/png/bit_reader.h"

namespace torch_rocal::png {

constexpr uint32_t kMaxCodeBits = 15;

// What a code stands for: a base, to which the extra bits after the code are added.
struct Entry {
  uint32_t word;

  TR_DEVICE static Entry of(uint32_t base, uint32_t extra_bits = 0) { return {base << 16 | extra_bits << 8}; }

  TR_DEVICE uint32_t code_bits() const { return byte_of(word, 0); }
  TR_DEVICE uint32_t extra_bits() const { return byte_of(word, 1); }
  TR_DEVICE uint32_t base() const { return word >> 16; }

  // `window` is the reader's.
  TR_DEVICE uint32_t read(BitReader& reader, uint32_t window) const {
    reader.skip(code_bits() + extra_bits());
    return base() + low_bits(window >> code_bits(), extra_bits());
  }
};

// Codes of up to `kBits` take one look-up. Bits that are no code give a base of 0.
template <int kThreads, uint32_t kBits, uint32_t kSymbols>
class Code {
 public:
  enum Shape { kComplete, kOneOrNone, kInvalid };

  // It starts and ends with a barrier. `entry_of` takes a symbol.
  template <class EntryOf>
  TR_DEVICE Shape build(const uint8_t* lengths, uint32_t symbols, EntryOf entry_of) {
    __syncthreads();
    if (threadIdx.x <= kMaxCodeBits) counts_[threadIdx.x] = 0;
    __syncthreads();
    for (uint32_t symbol = threadIdx.x; symbol < symbols; symbol += kThreads) atomicAdd(&counts_[lengths[symbol]], 1u);
    __syncthreads();
    uint32_t limit = 0, shorter = 0;
    for (uint32_t bits = 1; bits <= kMaxCodeBits; ++bits) {
      const uint32_t count = counts_[bits], first_code = limit >> (kMaxCodeBits - bits);
      limit += count << (kMaxCodeBits - bits);
      if (threadIdx.x == bits) limits_[bits] = limit, starts_[bits] = shorter, shifts_[bits] = shorter - first_code;
      shorter += count;
    }
    const bool is_lone = shorter == counts_[1] && shorter <= 1;
    __syncthreads();
    if (limit != 1 << kMaxCodeBits && !is_lone) return kInvalid;

    for (uint32_t symbol = threadIdx.x; symbol < symbols; symbol += kThreads) {
      const uint32_t bits = lengths[symbol];
      if (bits == 0) continue;
      uint32_t place = starts_[bits];
      for (uint32_t other = 0; other < symbol; ++other) place += lengths[other] == bits;
      sorted_[place] = {entry_of(symbol).word | bits};
    }
    __syncthreads();
    for (uint32_t window = threadIdx.x; window < 1 << kBits; window += kThreads) {
      const Entry entry = search(window, 1);
      quick_[window] = entry.code_bits() <= kBits ? entry : Entry{kLong};
    }
    __syncthreads();
    return is_lone ? kOneOrNone : kComplete;
  }

  TR_DEVICE Entry find(uint32_t window) const {
    const Entry entry = quick_[low_bits(window, kBits)];
    return entry.word != kLong ? entry : search(window, kBits + 1);
  }

 private:
  static constexpr uint32_t kLong = 0;

  TR_DEVICE Entry search(uint32_t window, uint32_t least_bits) const {
    const uint32_t code = __brev(window) >> (32 - kMaxCodeBits);
    uint32_t bits = least_bits;
    TR_UNROLL
    for (uint32_t shorter = least_bits; shorter <= kMaxCodeBits; ++shorter) bits += code >= limits_[shorter];
    return bits <= kMaxCodeBits ? sorted_[shifts_[bits] + (code >> (kMaxCodeBits - bits))] : Entry{1};
  }

  Entry quick_[1 << kBits];
  Entry sorted_[kSymbols];  // In the order of their codes.
  // For each length of code: how many there are, and where they end if all are padded to the greatest length; then the
  // place of the first in `sorted_`, and that less its code.
  uint32_t counts_[kMaxCodeBits + 1], limits_[kMaxCodeBits + 1], starts_[kMaxCodeBits + 1], shifts_[kMaxCodeBits + 1];
};

}  // namespace torch_rocal::png
