// The two codes of a compressed DEFLATE block, and the tokens that they spell. Clause numbers refer to RFC 1951.
#pragma once

#include "hip/png/huffman.h"

namespace torch_rocal::png {

// A mark says where a byte of the output comes from. It is a distance back, or this plus the byte itself.
constexpr uint32_t kLiteral = 0xFF00;
constexpr uint32_t kBadCode = 0, kEndOfBlock = 1;

// `length` bytes with one mark. If there are none, the mark is `kBadCode` or `kEndOfBlock`.
struct Token {
  uint32_t mark, length;
};

// Lives in shared memory. All threads of the block call the methods that read a header.
template <int kThreads>
class Codes {
 public:
  // 3.2.6
  TR_DEVICE void use_fixed() {
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < kSymbols + kDistances; i += kThreads) {
      lengths_[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < kSymbols ? 8 : 5;
    }
    build(kSymbols, kDistances);
  }

  // 3.2.7. Moves `position` past the header. Returns false for whatever zlib refuses.
  TR_DEVICE bool read(const uint32_t* words, uint32_t& position) {
    constexpr uint32_t kLengthSymbols = 19;
    const uint32_t counts = window_at(words, position), given = 4 + low_bits(counts >> 10, 4);
    const uint32_t symbols = 257 + low_bits(counts, 5), distances = 1 + low_bits(counts >> 5, 5);
    if (symbols > kUsedSymbols || distances > kUsedDistances) return false;
    position += 14;
    __syncthreads();
    if (const uint32_t i = threadIdx.x; i < kLengthSymbols) {
      // The order is 16, 17, 18, 0, and then outwards from 8.
      const uint32_t symbol = i < 3 ? 16 + i : i == 3 ? 0 : i % 2 ? 8 - (i - 3) / 2 : 8 + (i - 4) / 2;
      lengths_[symbol] = i < given ? low_bits(window_at(words, position + 3 * i), 3) : 0;
    }
    const auto entry_of = [](uint32_t symbol) { return Entry::of(symbol); };
    if (distances_.build(lengths_, kLengthSymbols, entry_of) != distances_.kComplete) return false;
    if (threadIdx.x == 0) header_end_ = read_lengths({words, position + 3 * given}, symbols + distances);
    __syncthreads();
    position = header_end_;
    return position != 0 && lengths_[256] != 0 && build(symbols, distances);
  }

  TR_DEVICE Token next(BitReader& reader) const {
    uint32_t window = reader.window();
    const uint32_t value = symbols_.find(window).read(reader, window);
    if (value >= kLiteral) return {value, 1};
    if (value <= kEndOfBlock) return {value, 0};
    window = reader.window();
    const uint32_t distance = distances_.find(window).read(reader, window);
    return {distance, distance == kBadCode ? 0 : value};
  }

 private:
  static constexpr uint32_t kSymbols = 288, kUsedSymbols = 286, kDistances = 32, kUsedDistances = 30;

  // With their own code in `distances_`. Returns where they end, or 0.
  TR_DEVICE uint32_t read_lengths(BitReader reader, uint32_t total) {
    for (uint32_t done = 0, length = 0; done < total;) {
      const uint32_t window = reader.window();
      const Entry entry = distances_.find(window);
      const uint32_t symbol = entry.base();
      if (symbol < 16) {
        lengths_[done++] = length = symbol;
        reader.skip(entry.code_bits());
        continue;
      }
      const Entry run = symbol == 16 ? Entry::of(3, 2) : symbol == 17 ? Entry::of(3, 3) : Entry::of(11, 7);
      const uint32_t end = done + Entry{run.word | entry.code_bits()}.read(reader, window);
      if (end > total || (symbol == 16 && done == 0)) return 0;
      if (symbol != 16) length = 0;
      while (done < end) lengths_[done++] = length;
    }
    return reader.position();
  }

  // 3.2.5
  TR_DEVICE bool build(uint32_t symbols, uint32_t distances) {
    const auto symbol_entry = [](uint32_t symbol) {
      if (symbol <= 256) return Entry::of(symbol < 256 ? kLiteral + symbol : kEndOfBlock);
      if (symbol >= kUsedSymbols - 1) return Entry::of(symbol < kUsedSymbols ? 258 : kBadCode);
      const uint32_t n = symbol - 257, extra = greater(n / 4, 1u) - 1;
      return Entry::of(3 + (n < 4 ? n : (4 + n % 4) << extra), extra);
    };
    const auto distance_entry = [](uint32_t n) {
      const uint32_t extra = greater(n / 2, 1u) - 1;
      return n < kUsedDistances ? Entry::of(1 + (n < 2 ? n : (2 + n % 2) << extra), extra) : Entry::of(kBadCode);
    };
    return symbols_.build(lengths_, symbols, symbol_entry) != symbols_.kInvalid &&
           distances_.build(lengths_ + symbols, distances, distance_entry) != distances_.kInvalid;
  }

  Code<kThreads, 11, kSymbols> symbols_;
  Code<kThreads, 9, kDistances> distances_;
  uint8_t lengths_[kSymbols + kDistances];
  uint32_t header_end_;
};

}  // namespace torch_rocal::png
