// The IDCT of one block on the CPU, a row of eight values to a vector.
#pragma once

#include <array>
#include <cstring>

#include "common/jpeg/idct.h"

namespace torch_rocal::jpeg {

using Row = uint32_t __attribute__((vector_size(32)));
using SignedRow = int32_t __attribute__((vector_size(32)));

// For each index in zig-zag order, the place in the block.
constexpr std::array<uint8_t, kBlockSize> kNaturalPlaces = [] {
  std::array<uint8_t, kBlockSize> places{};
  for (int i = 0; i < kBlockSize; ++i) places[zigzag_index(i / kBlockSide, i % kBlockSide)] = uint8_t(i);
  return places;
}();

template <int... kPicks>
TR_INLINE Row shuffle(Row a, Row b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kPicks...);
#else
  return __builtin_shuffle(a, b, Row{kPicks...});
#endif
}

// Each of these shuffles is one AVX2 instruction.
TR_INLINE void transpose(Row (&rows)[kBlockSide]) {
  Row twos[kBlockSide], fours[kBlockSide];
  TR_UNROLL
  for (int i = 0; i < kBlockSide; i += 2) {
    twos[i] = shuffle<0, 8, 1, 9, 4, 12, 5, 13>(rows[i], rows[i + 1]);
    twos[i + 1] = shuffle<2, 10, 3, 11, 6, 14, 7, 15>(rows[i], rows[i + 1]);
  }
  TR_UNROLL
  for (int i = 0; i < kBlockSide; i += 2) {
    const int first = i / 4 * 4 + i % 4 / 2;
    fours[i] = shuffle<0, 1, 8, 9, 4, 5, 12, 13>(twos[first], twos[first + 2]);
    fours[i + 1] = shuffle<2, 3, 10, 11, 6, 7, 14, 15>(twos[first], twos[first + 2]);
  }
  TR_UNROLL
  for (int i = 0; i < 4; ++i) {
    rows[i] = shuffle<0, 1, 2, 3, 8, 9, 10, 11>(fours[i], fours[i + 4]);
    rows[i + 4] = shuffle<4, 5, 6, 7, 12, 13, 14, 15>(fours[i], fours[i + 4]);
  }
}

// Takes dequantised coefficients as a `Sink`, and is empty again after `transform`.
class Block {
 public:
  TR_INLINE void use(const uint16_t* quantizers) { quantizers_ = quantizers; }
  TR_INLINE void set(uint32_t index, int32_t value) {
    values_[kNaturalPlaces[index]] = uint32_t(value) * quantizers_[index];
  }
  TR_INLINE void set_all(const uint32_t (&natural)[kBlockSize]) { std::memcpy(values_, natural, sizeof(natural)); }

  // Returns false if the block leaves the range in which all versions of libjpeg agree.
  bool transform(uint8_t* samples, int32_t pitch) {
    Row rows[kBlockSide], spread{};
    std::memcpy(rows, values_, sizeof(rows));
    TR_UNROLL
    for (int i = 0; i < kBlockSide; ++i) std::memcpy(values_ + i * kBlockSide, &spread, sizeof(Row));

    idct_pass<1>(rows, kColumnBias);
    TR_UNROLL
    for (Row& row : rows) {
      row = Row(SignedRow(row) >> kColumnShift);
      spread |= row + kIdctSafeRange;
    }
    transpose(rows);
    idct_pass<1>(rows, kRowBias);

    Row halves[2] = {};  // Lane y has the left or the right four samples of row y.
    TR_UNROLL
    for (int x = 0; x < kBlockSide; ++x) {
      SignedRow column = SignedRow(rows[x]) >> kRowShift;
      column = column < 0 ? 0 : column;
      halves[x / 4] |= Row(column > 255 ? 255 : column) << (x % 4 * 8);
    }
    const Row whole[2] = {shuffle<0, 8, 1, 9, 2, 10, 3, 11>(halves[0], halves[1]),
                          shuffle<4, 12, 5, 13, 6, 14, 7, 15>(halves[0], halves[1])};
    uint32_t widest = 0;
    TR_UNROLL
    for (int y = 0; y < kBlockSide; ++y) {
      std::memcpy(samples + y * pitch, reinterpret_cast<const uint8_t*>(whole) + y * kBlockSide, kBlockSide);
      widest |= spread[y];
    }
    return widest < 2 * kIdctSafeRange;
  }

 private:
  alignas(Row) uint32_t values_[kBlockSize] = {};
  const uint16_t* quantizers_ = nullptr;
};

}  // namespace torch_rocal::jpeg
