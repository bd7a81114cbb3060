// The inverse DCT of Loeffler, Ligtenberg and Moschytz, with the 13-bit constants and the two roundings of
// libjpeg's "islow", since those decide Pillow's pixels.
#pragma once

#include "common/jpeg/record.h"

namespace torch_rocal::jpeg {

constexpr int kIdctConstantBits = 13;
constexpr int kIdctGuardBits = 2;  // Kept between the passes.
constexpr int kColumnShift = kIdctConstantBits - kIdctGuardBits;
constexpr int kRowShift = kIdctConstantBits + kIdctGuardBits + 3;
constexpr uint32_t kColumnBias = 1u << (kColumnShift - 1);
constexpr uint32_t kRowBias = (1u << (kRowShift - 1)) + (128u << kRowShift);  // Rounds, and shifts the level (A.3.1).

// libjpeg's vector code adds pairs of first-pass results in 16 bits. Where one reaches this size, which takes a
// damaged file, its pixels depend on the processor, so we leave the file to Pillow.
constexpr uint32_t kIdctSafeRange = 1 << 14;

// The place in zig-zag order of the coefficient at (row, column), figure A.6.
TR_INLINE constexpr int zigzag_index(int row, int column) {
  const int diagonal = row + column;
  const int along = diagonal % 2 ? row : column;
  if (diagonal < kBlockSide) return diagonal * (diagonal + 1) / 2 + along;
  const int left = 2 * kBlockSide - 1 - diagonal;
  return kBlockSize - left * (left + 1) / 2 + along - (diagonal - kBlockSide + 1);
}

// The products that make the even and the odd half of a pass. Both matrices are symmetric, so the forward DCT has the
// same. `T` is `uint32_t` or a vector of them: unsigned, so that a damaged file's overflow is defined.
template <class T>
TR_INLINE void rotate_even(T a, T b, T& outer, T& inner) {
  const T turn = (a + b) * 4433u;
  outer = turn + a * 6270u;
  inner = turn - b * 15137u;
}

template <class T>
TR_INLINE void rotate_odd(T a, T b, T c, T d, T (&odd)[4]) {
  const T all = (a + b + c + d) * 9633u;
  const T ac = all - (a + c) * 3196u, bd = all - (b + d) * 16069u;
  const T ad = (a + d) * 7373u, bc = (b + c) * 20995u;
  odd[0] = a * 12299u + ac - ad;
  odd[1] = b * 25172u + bd - bc;
  odd[2] = c * 16819u + ac - bc;
  odd[3] = d * 2446u + bd - ad;
}

// One pass over `v[0]`, `v[kStep]`, ... in place, scaled by 2^13 and with `bias` added.
template <int kStep, class T>
TR_INLINE void idct_pass(T* v, uint32_t bias) {
  const T sum = ((v[0] + v[4 * kStep]) << kIdctConstantBits) + bias;
  const T difference = ((v[0] - v[4 * kStep]) << kIdctConstantBits) + bias;
  T outer, inner, odd[4];
  rotate_even(v[2 * kStep], v[6 * kStep], outer, inner);
  const T even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
  rotate_odd(v[kStep], v[3 * kStep], v[5 * kStep], v[7 * kStep], odd);

  TR_UNROLL
  for (int i = 0; i < 4; ++i) {
    v[i * kStep] = even[i] + odd[i];
    v[(7 - i) * kStep] = even[i] - odd[i];
  }
}

}  // namespace torch_rocal::jpeg
