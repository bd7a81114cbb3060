#include "host/jpeg/block.h"

#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace torch_rocal::jpeg {
namespace {

template <class T>
TR_INLINE void transpose(const T (&from)[kBlockSize], T (&to)[kBlockSize]) {
  for (int y = 0; y < kBlockSide; ++y) {
    for (int x = 0; x < kBlockSide; ++x) to[y * kBlockSide + x] = from[x * kBlockSide + y];
  }
}

// Both passes run down the columns, in loops that the compiler turns into vector code of any width.
bool transform_in_32_bits(const Block& block, const Block& quantizers, uint8_t* samples, int32_t pitch) {
  uint32_t values[kBlockSize], turned[kBlockSize], spread = 0;
  TR_UNROLL
  for (int i = 0; i < kBlockSize; ++i) {
    const int index = zigzag_index(i / kBlockSide, i % kBlockSide);
    values[i] = uint32_t(block[index] * quantizers[index]);
  }
  for (int x = 0; x < kBlockSide; ++x) idct_pass<kBlockSide>(values + x, kColumnBias);
  for (uint32_t& value : values) {
    value = uint32_t(int32_t(value) >> kColumnShift);
    spread |= value + kIdctSafeRange;
  }
  transpose(values, turned);
  for (int y = 0; y < kBlockSide; ++y) idct_pass<kBlockSide>(turned + y, kRowBias);

  uint8_t columns[kBlockSize], rows[kBlockSize];
  for (int i = 0; i < kBlockSize; ++i) {
    columns[i] = uint8_t(clamp<int16_t>(int16_t(int32_t(turned[i]) >> kRowShift), 0, 255));
  }
  transpose(columns, rows);
  for (int y = 0; y < kBlockSide; ++y) std::memcpy(samples + int64_t{y} * pitch, rows + y * kBlockSide, kBlockSide);
  return spread < 2 * kIdctSafeRange;
}

#ifdef __AVX2__
constexpr int kPairs = kBlockSide / 2;

// A pass rounds nothing, so it is a matrix. This is what each pair of inputs adds to each of the first four outputs.
struct PassMatrix {
  PassMatrix() {
    for (int pair = 0; pair < kPairs; ++pair) {
      uint32_t low[kBlockSide] = {}, high[kBlockSide] = {};
      low[kPairedOrder[2 * pair]] = high[kPairedOrder[2 * pair + 1]] = 1;
      idct_pass<1>(low, 0);
      idct_pass<1>(high, 0);
      for (int i = 0; i < 4; ++i) factors[pair][i] = _mm256_set1_epi32(int32_t(high[i] << 16 | uint16_t(low[i])));
    }
  }

  __m256i factors[kPairs][4];
};

const PassMatrix kMatrix;

// Leaves outputs 0 and 1, 2 and 3, and so on, in 16 bits each: four of one, then four of the other, in each half.
template <int kShift, uint32_t kBias>
TR_INLINE void paired_pass(__m256i (&pairs)[kPairs]) {
  const auto share = [&](int pair, int i) { return _mm256_madd_epi16(pairs[pair], kMatrix.factors[pair][i]); };
  __m256i outputs[kBlockSide];
  TR_UNROLL
  for (int i = 0; i < 2; ++i) {
    const __m256i level = _mm256_add_epi32(share(0, i), _mm256_set1_epi32(kBias)), turn = share(1, i);
    outputs[i] = _mm256_add_epi32(level, turn);
    outputs[3 - i] = _mm256_sub_epi32(level, turn);
  }
  TR_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m256i even = outputs[i], odd = _mm256_add_epi32(share(2, i), share(3, i));
    outputs[i] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), kShift);
    outputs[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), kShift);
  }
  TR_UNROLL
  for (int i = 0; i < kPairs; ++i) pairs[i] = _mm256_packs_epi32(outputs[2 * i], outputs[2 * i + 1]);
}

// From rows with their pairs of columns to pairs of columns with their rows.
TR_INLINE void transpose_pairs(__m256i (&pairs)[kPairs]) {
  const __m256 a = __m256(pairs[0]), b = __m256(pairs[1]), c = __m256(pairs[2]), d = __m256(pairs[3]);
  constexpr int kEven = _MM_SHUFFLE(2, 0, 2, 0), kOdd = _MM_SHUFFLE(3, 1, 3, 1);
  const __m256 upper[2] = {_mm256_shuffle_ps(a, b, kEven), _mm256_shuffle_ps(a, b, kOdd)};
  const __m256 lower[2] = {_mm256_shuffle_ps(c, d, kEven), _mm256_shuffle_ps(c, d, kOdd)};
  TR_UNROLL
  for (int i = 0; i < 2; ++i) {
    pairs[i] = _mm256_permute2x128_si256(__m256i(upper[i]), __m256i(lower[i]), 0x20);
    pairs[i + 2] = _mm256_permute2x128_si256(__m256i(upper[i]), __m256i(lower[i]), 0x31);
  }
}

TR_INLINE void store_columns(const __m256i (&columns)[kPairs], uint8_t* samples, int64_t pitch) {
  const __m256i by_rows =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  const __m256i left = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[0], columns[1]), by_rows);
  const __m256i right = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[2], columns[3]), by_rows);
  const __m256i rows[2] = {_mm256_unpacklo_epi32(left, right), _mm256_unpackhi_epi32(left, right)};
  TR_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m128i two = i < 2 ? _mm256_castsi256_si128(rows[i % 2]) : _mm256_extracti128_si256(rows[i % 2], 1);
    std::memcpy(samples + 2 * i * pitch, &two, kBlockSide);
    std::memcpy(samples + (2 * i + 1) * pitch, reinterpret_cast<const uint8_t*>(&two) + kBlockSide, kBlockSide);
  }
}

// Gives up, and returns false, if a value needs more bits or leaves the safe range. Only a damaged file's does.
TR_INLINE bool transform_in_16_bits(const Block& block, const Block& quantizers, uint8_t* samples, int32_t pitch) {
  __m256i pairs[kPairs], excess = _mm256_setzero_si256();
  TR_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    const __m256i values = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(block.data()) + i);
    const __m256i steps = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(quantizers.data()) + i);
    pairs[i] = _mm256_mullo_epi16(values, steps);
    excess |= _mm256_mulhi_epi16(values, steps) ^ _mm256_srai_epi16(pairs[i], 15);
  }
  paired_pass<kColumnShift, kColumnBias>(pairs);
  __m256i spread = _mm256_setzero_si256();
  TR_UNROLL
  for (const __m256i& pair : pairs) spread |= _mm256_add_epi16(pair, _mm256_set1_epi16(kIdctSafeRange));
  excess |= _mm256_srai_epi16(spread, 15);
  transpose_pairs(pairs);
  paired_pass<kRowShift, kRowBias>(pairs);
  store_columns(pairs, samples, pitch);
  return _mm256_testz_si256(excess, excess);
}
#else
bool transform_in_16_bits(const Block&, const Block&, uint8_t*, int32_t) { return false; }
#endif

}  // namespace

bool transform_blocks(Block* blocks, int32_t count, const Block& quantizers, uint8_t* samples, int32_t pitch) {
  for (Block* block = blocks; block != blocks + count; ++block, samples += kBlockSide) {
    if (__builtin_expect(!transform_in_16_bits(*block, quantizers, samples, pitch), 0) &&
        !transform_in_32_bits(*block, quantizers, samples, pitch)) {
      return false;
    }
    *block = {};
  }
  return true;
}

}  // namespace torch_rocal::jpeg
