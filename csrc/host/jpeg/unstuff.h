// Copies entropy-coded data without the zero that follows each 0xFF in it (T.81 B.1.1.5).
#pragma once

#include <cstring>
#include <utility>

#include "common/base.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace torch_rocal::jpeg {

// The output needs this much room beyond the input's length.
constexpr size_t kUnstuffSlack = 128;

#ifdef __AVX2__
struct Window {
  static constexpr int kBytes = 64;

  __m256i low, high;

  static Window at(const uint8_t* bytes) {
    const auto* halves = reinterpret_cast<const __m256i*>(bytes);
    return {_mm256_loadu_si256(halves), _mm256_loadu_si256(halves + 1)};
  }
  void write(uint8_t* bytes) const {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes), low);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes) + 1, high);
  }
  uint64_t find(int8_t value) const {
    const __m256i wanted = _mm256_set1_epi8(value);
    return uint64_t{uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, wanted)))} << 32 |
           uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, wanted)));
  }
};

// Stops a little before a marker or the end. It copies each window, and then again from behind each stuffed zero. The
// first such copy is made even if there is no zero: one window in five has one, too many for a branch to predict.
inline void unstuff_windows(const uint8_t*& from, const uint8_t* end, uint8_t*& to) {
  uint64_t carry = 0;  // The window before ended in 0xFF.
  for (; end - from > 2 * Window::kBytes; from += Window::kBytes) {
    const Window window = Window::at(from);
    const uint64_t ones = window.find(-1);
    uint64_t stuffed = ones << 1 | carry;
    if (stuffed & ~window.find(0)) break;
    carry = ones >> 63;
    window.write(to);
    uint8_t* out = to;
    to += Window::kBytes - __builtin_popcountll(stuffed);
    do {
      const uint64_t place = _tzcnt_u64(stuffed);
      Window::at(from + place + 1).write(out-- + place);
      stuffed &= stuffed - 1;
    } while (stuffed != 0);
  }
  from -= carry;
  to -= carry;
}
#endif

// Advances both pointers, `in` to the next marker's 0xFF or to `end`.
inline void unstuff(const uint8_t*& in, const uint8_t* end, uint8_t*& out) {
  const uint8_t* from = in;
  uint8_t* to = out;
#ifdef __AVX2__
  unstuff_windows(from, end, to);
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

// Advances as `unstuff` does, and returns how many bytes that would have written.
inline size_t skip_stuffed(const uint8_t*& in, const uint8_t* end) {
  const uint8_t* from = in;
  size_t zeros = 0;
#ifdef __AVX2__
  for (; end - from > Window::kBytes; from += Window::kBytes) {
    const uint64_t ones = Window::at(from).find(-1);
    if (ones & ~Window::at(from + 1).find(0)) break;
    zeros += __builtin_popcountll(ones);
  }
#endif
  for (; (from = static_cast<const uint8_t*>(std::memchr(from, 0xFF, end - from))) != nullptr; from += 2, ++zeros) {
    if (end - from < 2 || from[1] != 0) break;
  }
  const uint8_t* const start = std::exchange(in, from != nullptr ? from : end);
  return in - start - zeros;
}

}  // namespace torch_rocal::jpeg
