// A block as eight vectors of 32-bit values, one a row.
#pragma once

#include "common/compress/encoding.h"

namespace torch_rocal::compress {

using Row = uint32_t __attribute__((vector_size(32)));
using SignedRow = int32_t __attribute__((vector_size(32)));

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

}  // namespace torch_rocal::compress
