// The Castagnoli checksum (RFC 3720, appendix B.4), eight bytes at a time.
#pragma once

#include <array>

#include "host/formats/archive.h"

namespace torch_rocal::formats {

// Table n gives the effect of a byte that has n more after it.
inline constexpr auto kCrcTables = [] {
  constexpr uint32_t kReversedPolynomial = 0x82F63B78;
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? kReversedPolynomial : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

// `before` is the checksum of what came before.
inline uint32_t crc32c(std::string_view bytes, uint32_t before = 0) {
  uint32_t crc = ~before;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = little_endian<uint64_t>(bytes) ^ crc;
    crc = 0;
#pragma GCC unroll 8
    for (int place = 0; place < 8; ++place) crc ^= kCrcTables[7 - place][word >> 8 * place & 255];
  }
  for (const uint8_t byte : bytes) crc = crc >> 8 ^ kCrcTables[0][(crc ^ byte) & 255];
  return ~crc;
}

}  // namespace torch_rocal::formats
