// The steps of a JPEG encoder that lose something, with libjpeg's constants and roundings.
#pragma once

#include "common/jpeg/color.h"
#include "common/jpeg/idct.h"

namespace torch_rocal::compress {

using jpeg::kBlockSide;
using jpeg::kBlockSize;
using jpeg::Rgb;

constexpr int32_t kMaxQuality = 100;
constexpr int kStepTables = 2;

// The quantisation steps at quality 50, for luminance and chrominance (T.81 tables K.1 and K.2).
constexpr uint8_t kBaseSteps[kStepTables][kBlockSide][kBlockSide] = {{{16, 11, 10, 16, 24, 40, 51, 61},
                                                                      {12, 12, 14, 19, 26, 58, 60, 55},
                                                                      {14, 13, 16, 24, 40, 57, 69, 56},
                                                                      {14, 17, 22, 29, 51, 87, 80, 62},
                                                                      {18, 22, 37, 56, 68, 109, 103, 77},
                                                                      {24, 35, 55, 64, 81, 104, 113, 92},
                                                                      {49, 64, 78, 87, 103, 121, 120, 101},
                                                                      {72, 92, 95, 98, 112, 100, 103, 99}},
                                                                     {{17, 18, 24, 47, 99, 99, 99, 99},
                                                                      {18, 21, 26, 66, 99, 99, 99, 99},
                                                                      {24, 26, 56, 99, 99, 99, 99, 99},
                                                                      {47, 66, 99, 99, 99, 99, 99, 99},
                                                                      {99, 99, 99, 99, 99, 99, 99, 99},
                                                                      {99, 99, 99, 99, 99, 99, 99, 99},
                                                                      {99, 99, 99, 99, 99, 99, 99, 99},
                                                                      {99, 99, 99, 99, 99, 99, 99, 99}}};

// JFIF's conversion in 16-bit fixed point; luminance is `jpeg::to_gray`. A half rounds down, or it could reach 256.
constexpr int32_t kChromaBias = (128 << 16) + (1 << 15) - 1;

TR_INLINE uint32_t to_cb(Rgb pixel) {
  return uint32_t(32768 * pixel.blue - 11059 * pixel.red - 21709 * pixel.green + kChromaBias) >> 16;
}

TR_INLINE uint32_t to_cr(Rgb pixel) {
  return uint32_t(32768 * pixel.red - 27439 * pixel.green - 5329 * pixel.blue + kChromaBias) >> 16;
}

// The mean of four samples. Its rounding alternates with the result's column.
TR_INLINE uint32_t downsample(uint32_t sum, uint32_t odd) { return (sum + 1 + odd) >> 2; }

// The DCT takes the rows first. Its coefficients come out eight times too large.
constexpr int kDctRowShift = jpeg::kIdctConstantBits - jpeg::kIdctGuardBits;
constexpr int kDctColumnShift = jpeg::kIdctConstantBits + jpeg::kIdctGuardBits;
// What shifting the samples' level (A.3.1) takes from the first coefficient. It changes no other.
constexpr uint32_t kDcOfLevelShift = 128 * kBlockSize;

// One pass over `v[0]`, `v[kStep]`, ... in place. `T` is `uint32_t` or a vector of them, and `Signed` its counterpart.
template <int kStep, int kShift, class Signed, class T>
TR_INLINE void dct_pass(T* v) {
  T sums[4], differences[4];
  TR_UNROLL
  for (int i = 0; i < 4; ++i) {
    sums[i] = v[i * kStep] + v[(7 - i) * kStep];
    differences[i] = v[i * kStep] - v[(7 - i) * kStep];
  }
  const T ends = sums[0] + sums[3], middle = sums[1] + sums[2];
  T even[4], odd[4];
  even[0] = (ends + middle) << jpeg::kIdctConstantBits;
  even[2] = (ends - middle) << jpeg::kIdctConstantBits;
  jpeg::rotate_even<T>(sums[0] - sums[3], sums[1] - sums[2], even[1], even[3]);
  jpeg::rotate_odd(differences[0], differences[1], differences[2], differences[3], odd);
  TR_UNROLL
  for (int i = 0; i < kBlockSide; ++i) {
    v[i * kStep] = T(Signed((i % 2 ? odd[i / 2] : even[i / 2]) + (1u << (kShift - 1))) >> kShift);
  }
}

struct Quantizer {
  int32_t step;
  // Just over 2^32 / (8 * step): by enough to round halves away from zero, and by too little to move anything else.
  int32_t reciprocal;

  // Steps are held to a baseline file's eight bits.
  TR_INLINE static Quantizer of(int32_t base_step, int32_t quality) {
    const int32_t percent = quality < 50 ? 5000 / quality : 200 - 2 * quality;
    const int32_t step = clamp((base_step * percent + 50) / 100, 1, 255);
    return {step, (1 << 29) / step + 1};
  }

  // From a coefficient as the DCT leaves it to the one that a decoder would give to the IDCT.
  TR_INLINE uint32_t round(uint32_t coefficient) const {
    return uint32_t((int64_t{int32_t(coefficient)} * reciprocal + (int64_t{1} << 31)) >> 32) * uint32_t(step);
  }
};

}  // namespace torch_rocal::compress
