// The two passes over 8-bit samples in AVX2, which multiplies and adds two taps at once if their weights fit 16 bits.
// Ours have more, so each is split in two, and the sums of the halves are joined at the end. That rounds nothing.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>

#include <cstring>
#include <optional>
#include <type_traits>
#include <vector>

#include "common/resample/taps.h"

namespace torch_rocal::resample {

// Gives every output along an axis the same, even count of taps, so that no loop's length varies.
class PairedWeights {
 public:
  static constexpr int64_t kPixelBytes = 4, kOutputsAtOnce = 4, kSamplesAtOnce = 32;

  // Each output's `weights` start `stride` after those before. All taps lie in the first `inputs`. Gives nothing if
  // those are too few to pad the taps with.
  static std::optional<PairedWeights> of(const std::vector<Taps>& taps, const int32_t* weights, int64_t stride,
                                         int32_t inputs) {
    int32_t pairs = 1;
    for (const Taps& each : taps) pairs = greater(pairs, ceil_div(each.count, 2));
    if (2 * pairs > inputs) return std::nullopt;
    PairedWeights paired(pairs, round_up(taps.size(), kOutputsAtOnce));
    for (size_t i = 0; i < taps.size(); ++i, weights += stride) {
      paired.firsts_[i] = lesser(taps[i].first, inputs - 2 * pairs);
      for (int32_t tap = 0; tap < taps[i].count; ++tap) {
        const uint32_t place = taps[i].first - paired.firsts_[i] + tap;
        Halves& halves = paired.halves_[i * pairs + place / 2];
        halves.high[place % 2] = int16_t(weights[tap] >> kLowBits);
        halves.low[place % 2] = int16_t(weights[tap] & ((1 << kLowBits) - 1));
      }
    }
    return paired;
  }

  // Makes two rows of pixels, one in each half of a vector. They must have room for a multiple of `kOutputsAtOnce`.
  void pass_across(const uint8_t* const (&in)[2], uint8_t* const (&out)[2]) const {
    with_pairs([&](auto pairs) { across(pairs, in[0], in[1], out[0], out[1]); });
  }

  // Makes `count` samples of the row `y`, `kSamplesAtOnce` at least. The inputs' rows are `stride` apart.
  void pass_down(int32_t y, const uint8_t* in, int64_t stride, int64_t count, uint8_t* out) const {
    with_pairs([&](auto pairs) { down(pairs, &halves_[y * pairs], in + firsts_[y] * stride, stride, count, out); });
  }

 private:
  static constexpr int kLowBits = 15;

  struct Halves {
    int16_t high[2], low[2];
  };

  struct Sums {
    __m256i high = _mm256_setzero_si256(), low = _mm256_set1_epi32(Arithmetic<uint8_t>::kZero);

    TR_INLINE void add(__m256i samples, const Halves& halves) {
      high = _mm256_add_epi32(high, _mm256_madd_epi16(samples, broadcast(halves.high)));
      low = _mm256_add_epi32(low, _mm256_madd_epi16(samples, broadcast(halves.low)));
    }
    TR_INLINE __m256i whole() const {
      return _mm256_srai_epi32(_mm256_add_epi32(_mm256_slli_epi32(high, kLowBits), low), kWeightBits);
    }
  };

  PairedWeights(int64_t pairs, size_t outputs) : pairs_(pairs), firsts_(outputs), halves_(outputs * pairs) {}

  TR_INLINE static __m256i broadcast(const int16_t (&pair)[2]) {
    int32_t word;
    std::memcpy(&word, pair, sizeof(word));
    return _mm256_set1_epi32(word);
  }

  TR_INLINE static __m256i broadcast_two(const uint8_t* pixels) {
    int64_t two;
    std::memcpy(&two, pixels, sizeof(two));
    return _mm256_set1_epi64x(two);
  }

  TR_INLINE static __m256i to_bytes(const Sums (&sums)[4]) {
    return _mm256_packus_epi16(_mm256_packs_epi32(sums[0].whole(), sums[1].whole()),
                               _mm256_packs_epi32(sums[2].whole(), sums[3].whole()));
  }

  // The usual counts are constants, for which the loops over the taps are unrolled.
  template <class Pass>
  TR_INLINE void with_pairs(Pass pass) const {
    if (pairs_ == 1) return pass(std::integral_constant<int64_t, 1>());
    if (pairs_ == 2) return pass(std::integral_constant<int64_t, 2>());
    pass(pairs_);
  }

  template <class Count>
  void across(Count pairs, const uint8_t* upper, const uint8_t* lower, uint8_t* upper_out, uint8_t* lower_out) const {
    const __m256i by_channel =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
    const int32_t* firsts = firsts_.data();
    const Halves* halves = halves_.data();
    for (int64_t x = 0, width = firsts_.size(); x < width; x += kOutputsAtOnce) {
      Sums sums[kOutputsAtOnce];
      for (int64_t pair = 0; pair < pairs; ++pair) {
        TR_UNROLL
        for (int i = 0; i < kOutputsAtOnce; ++i) {
          const int64_t at = (firsts[x + i] + 2 * pair) * kPixelBytes;
          const __m256i pixels = _mm256_blend_epi32(broadcast_two(upper + at), broadcast_two(lower + at), 0xF0);
          sums[i].add(_mm256_shuffle_epi8(pixels, by_channel), halves[(x + i) * pairs + pair]);
        }
      }
      _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(lower_out + x * kPixelBytes),
                           reinterpret_cast<__m128i*>(upper_out + x * kPixelBytes), to_bytes(sums));
    }
  }

  template <class Count>
  static void down(Count pairs, const Halves* __restrict halves, const uint8_t* in, int64_t stride, int64_t count,
                   uint8_t* __restrict out) {
    const __m256i zero = _mm256_setzero_si256();
    for (int64_t next = 0; next < count; next += kSamplesAtOnce) {
      const int64_t x = lesser(next, count - kSamplesAtOnce);  // The last run may overlap the one before.
      Sums sums[4];
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in + 2 * pair * stride + x));
        const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in + (2 * pair + 1) * stride + x));
        const __m256i front = _mm256_unpacklo_epi8(upper, lower), back = _mm256_unpackhi_epi8(upper, lower);
        sums[0].add(_mm256_unpacklo_epi8(front, zero), halves[pair]);
        sums[1].add(_mm256_unpackhi_epi8(front, zero), halves[pair]);
        sums[2].add(_mm256_unpacklo_epi8(back, zero), halves[pair]);
        sums[3].add(_mm256_unpackhi_epi8(back, zero), halves[pair]);
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x), to_bytes(sums));
    }
  }

  int64_t pairs_;
  std::vector<int32_t> firsts_;
  std::vector<Halves> halves_;
};

}  // namespace torch_rocal::resample
#endif
