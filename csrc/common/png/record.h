// A record: one PNG file as the parser leaves it for the kernels. It starts with a `Frame`, after which come the
// palette and the DEFLATE stream in one piece. Clause numbers refer to the third edition of the PNG specification.
#pragma once

#include "common/base.h"

namespace torch_rocal::png {

// Readable bytes after the stream: more than the longest header of a block, so a reader needs no check inside one.
constexpr int kStreamSlack = 640;

enum class ColorType : uint8_t { kGray = 0, kRgb = 2, kPalette = 3, kGrayAlpha = 4, kRgba = 6 };  // 6.1

TR_INLINE int32_t channels_of(ColorType type) {
  return type == ColorType::kPalette ? 1 : 1 + (int32_t(type) & 2) + (int32_t(type) >> 2);
}

struct Frame {
  int64_t record_bytes;
  Offset<uint8_t> palette;  // Red, green and blue for each entry.
  Offset<uint32_t> stream;  // Without zlib's header, but with its checksum.
  uint32_t stream_bytes;
  int32_t height, width;
  uint16_t palette_entries;
  ColorType color_type;
  uint8_t depth;  // The bits of a sample.

  TR_INLINE int32_t channels() const { return channels_of(color_type); }
  TR_INLINE int32_t pixel_bits() const { return channels() * depth; }
  // Of the first `pixels` of a row.
  TR_INLINE uint32_t bytes_of(int32_t pixels) const { return ceil_div(uint32_t(pixels * pixel_bits()), 8); }
  // Each row of the inflated data starts with the number of its filter.
  TR_INLINE uint32_t pitch() const { return 1 + bytes_of(width); }
};

}  // namespace torch_rocal::png
