// Copies entropy-coded data without the zero that follows each 0xFF in it (T.81 B.1.1.5).
#pragma once

#include <cstring>

#include "common/base.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace torch_rocal::jpeg {

// The output needs this much room beyond the input's length.
constexpr size_t kUnstuffSlack = 64;

// Advances both pointers, `in` to the next marker's 0xFF or to `end`.
inline void unstuff(const uint8_t*& in, const uint8_t* end, uint8_t*& out) {
  const uint8_t* from = in;
  uint8_t* to = out;
#ifdef __AVX2__
  // About one window in five has an 0xFF, too many for a branch to predict. So every turn copies a whole window, and
  // then moves on to just past the first 0xFF, if any.
  constexpr int kWindow = 64;
  const __m256i ones = _mm256_set1_epi8(-1);
  while (end - from > kWindow) {
    const __m256i low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    const __m256i high = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + 1);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), low);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + 1, high);
    const uint64_t found = uint64_t{uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, ones)))} << 32 |
                           uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, ones)));
    const size_t stuffed = found != 0, kept = lowest_bit(found | uint64_t{1} << (kWindow - 1)) + 1;
    if (from[kept] & -stuffed) break;
    from += kept + stuffed;
    to += kept;
  }
#endif
  while (from != end) {
    const auto* next = static_cast<const uint8_t*>(std::memchr(from, 0xFF, end - from));
    const bool stuffed = next != nullptr && end - next > 1 && next[1] == 0;
    const size_t kept = (next != nullptr ? next : end) - from + stuffed;
    std::memcpy(to, from, kept);
    from += kept + stuffed;
    to += kept;
    if (!stuffed) break;
  }
  in = from;
  out = to;
}

}  // namespace torch_rocal::jpeg
