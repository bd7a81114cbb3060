// The checksum of PNG, gzip and zip (ISO 3309).
#pragma once

#include "host/formats/crc32c.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace torch_rocal::formats {
namespace iso {

inline constexpr uint32_t kReversedPolynomial = 0xEDB88320;
inline constexpr auto kTables = crc::tables_for(kReversedPolynomial);

inline uint32_t add(uint32_t sum, std::string_view bytes) {
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) sum = crc::look_up(kTables, sum, little_endian<uint64_t>(bytes));
  for (const uint8_t byte : bytes) sum = sum >> 8 ^ kTables[0][(sum ^ byte) & 255];
  return sum;
}

#ifdef __x86_64__
inline constexpr size_t kFoldedBytes = 64;

// x to that power, modulo the polynomial, with its bits in the order in which a carry-less product takes them.
constexpr int64_t power_of_x(int exponent) {
  uint32_t remainder = 1u << 31;
  for (int i = 0; i < exponent; ++i) remainder = remainder >> 1 ^ (remainder & 1 ? kReversedPolynomial : 0);
  return int64_t{remainder} << 1;
}

// Folds each 64 bytes onto the next, which keeps the remainder. Takes a multiple of that many.
__attribute__((target("pclmul"))) inline uint32_t add_by_folding(uint32_t sum, std::string_view bytes) {
  constexpr int64_t kForLow = power_of_x(8 * kFoldedBytes + 32), kForHigh = power_of_x(8 * kFoldedBytes - 32);
  const __m128i factors = _mm_set_epi64x(kForHigh, kForLow);
  __m128i lanes[4];
  std::memcpy(lanes, bytes.data(), kFoldedBytes);
  lanes[0] ^= _mm_cvtsi32_si128(sum);
  for (size_t at = kFoldedBytes; at < bytes.size(); at += kFoldedBytes) {
    TR_UNROLL
    for (int i = 0; i < 4; ++i) {
      lanes[i] = _mm_clmulepi64_si128(lanes[i], factors, 0x00) ^ _mm_clmulepi64_si128(lanes[i], factors, 0x11) ^
                 _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data() + at) + i);
    }
  }
  return add(0, {reinterpret_cast<const char*>(lanes), kFoldedBytes});
}
#endif

}  // namespace iso

inline uint32_t crc32(std::string_view bytes) {
  uint32_t sum = ~0u;
#ifdef __x86_64__
  if (const size_t whole = bytes.size() - bytes.size() % iso::kFoldedBytes; whole && __builtin_cpu_supports("pclmul")) {
    sum = iso::add_by_folding(sum, bytes.substr(0, whole));
    bytes.remove_prefix(whole);
  }
#endif
  return ~iso::add(sum, bytes);
}

}  // namespace torch_rocal::formats
