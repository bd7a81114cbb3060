// The Castagnoli checksum (RFC 3720, appendix B.4), and the masked form of it that TFRecord stores.
#pragma once

#include <array>

#include "host/formats/archive.h"

#ifdef __SSE4_2__
#include <nmmintrin.h>
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#endif

namespace torch_rocal::formats {
namespace crc {

// Table n gives the effect of a byte that has n more after it.
using Tables = std::array<std::array<uint32_t, 256>, 8>;

constexpr Tables tables_for(uint32_t reversed_polynomial) {
  Tables tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? reversed_polynomial : 0);
      table[byte] = crc;
    }
  }
  return tables;
}

inline uint32_t look_up(const Tables& tables, uint32_t crc, uint64_t word) {
  word ^= crc;
  crc = 0;
#pragma GCC unroll 8
  for (int place = 0; place < 8; ++place) crc ^= tables[7 - place][word >> 8 * place & 255];
  return crc;
}

inline constexpr Tables kTables = tables_for(0x82F63B78);

constexpr uint32_t add_byte(uint32_t crc, uint8_t byte) { return crc >> 8 ^ kTables[0][(crc ^ byte) & 255]; }

inline uint32_t add_word(uint32_t crc, uint64_t word) {
#ifdef __SSE4_2__
  return _mm_crc32_u64(crc, word);
#elif defined(__ARM_FEATURE_CRC32)
  return __crc32cd(crc, word);
#else
  return look_up(kTables, crc, word);
#endif
}

// The instruction takes three cycles, and one can start in each. So three lanes of this many bytes go side by side.
inline constexpr size_t kLaneBytes = 1024;

// What `crc` becomes over a lane of zeros, which is linear in its bits.
inline uint32_t skip_lane(uint32_t crc) {
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 4> made{};
    for (int bit = 0; bit < 32; ++bit) {
      uint32_t effect = 1u << bit;
      for (size_t at = 0; at < kLaneBytes; at += 8) effect = add_word(effect, 0);
      for (int byte = 0; byte < 256; ++byte) made[bit / 8][byte] ^= byte >> bit % 8 & 1 ? effect : 0;
    }
    return made;
  }();
  return tables[0][crc & 255] ^ tables[1][crc >> 8 & 255] ^ tables[2][crc >> 16 & 255] ^ tables[3][crc >> 24];
}

}  // namespace crc

// `before` is the checksum of what came before.
inline uint32_t crc32c(std::string_view bytes, uint32_t before = 0) {
  using namespace crc;
  uint32_t sum = ~before;
  for (; bytes.size() >= 3 * kLaneBytes; bytes.remove_prefix(3 * kLaneBytes)) {
    uint32_t second = 0, third = 0;
    for (size_t at = 0; at < kLaneBytes; at += 8) {
      sum = add_word(sum, little_endian<uint64_t>(bytes, at));
      second = add_word(second, little_endian<uint64_t>(bytes, at + kLaneBytes));
      third = add_word(third, little_endian<uint64_t>(bytes, at + 2 * kLaneBytes));
    }
    sum = skip_lane(skip_lane(sum) ^ second) ^ third;
  }
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) sum = add_word(sum, little_endian<uint64_t>(bytes));
  for (const uint8_t byte : bytes) sum = add_byte(sum, byte);
  return ~sum;
}

inline uint32_t masked(uint32_t sum) { return (sum >> 15 | sum << 17) + 0xA282EAD8; }

// Whether the last four bytes are the masked checksum of the others.
inline bool ends_in_its_checksum(std::string_view bytes) {
  if (bytes.size() < sizeof(uint32_t)) return false;
  const size_t size = bytes.size() - sizeof(uint32_t);
  return masked(crc32c(bytes.substr(0, size))) == little_endian<uint32_t>(bytes, size);
}

}  // namespace torch_rocal::formats
