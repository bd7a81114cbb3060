// Strips, which a thread moves at a time: eight pixels of two rows, and so four samples of chroma. A tile's MCUs count
// as lying side by side, so that a wave's strips are neighbours in memory.
#pragma once

#include "hip/compress/stages.h"

namespace torch_rocal::compress {

constexpr uint32_t kTileColumns = 2 * kTileMcus;  // Of strips, and of blocks.
constexpr int32_t kTileStrips = kMcuSide / 2;     // In each column.

// Where a thread's column of the tile lies in the image.
struct Column {
  int32_t mcu_y, mcu_x, side;

  TR_DEVICE static Column of(const ImageJob& image, const Task& task) {
    const uint32_t column = threadIdx.x % kTileColumns, mcu = task.y + column / 2, across = image.mcus_across();
    return {int32_t(mcu / across), int32_t(mcu % across), int32_t(column % 2)};
  }

  TR_DEVICE int32_t left() const { return mcu_x * kMcuSide + side * kBlockSide; }
};

template <int kCount>
struct alignas(8) Bytes {
  uint32_t words[kCount / 4];

  TR_DEVICE int32_t operator[](int i) const { return byte_of(words[i / 4], i % 4); }

  template <class Byte>
  TR_DEVICE static Bytes of(Byte byte) {
    Bytes bytes;
    TR_UNROLL
    for (int i = 0; i < kCount; i += 4) bytes.words[i / 4] = word_of(byte(i), byte(i + 1), byte(i + 2), byte(i + 3));
    return bytes;
  }

  TR_DEVICE static Bytes load(const uint8_t* from) { return *reinterpret_cast<const Bytes*>(from); }
  TR_DEVICE void store(uint8_t* to) const { *reinterpret_cast<Bytes*>(to) = *this; }
};

using Octet = Bytes<kBlockSide>;

template <int kChannels>
struct Strip {
  int32_t samples[2][kBlockSide][kChannels];

  // Past the image's edges, the last row and column repeat.
  TR_DEVICE void load(const ImageJob& image, const uint8_t* source, int32_t top, int32_t left) {
    const Placement& place = image.source.placement;
    const uint8_t* rows[2] = {source + place.at(top, left), source + place.at(lesser(top + 1, image.height - 1), left)};
    const Access access = left + kBlockSide <= image.width ? image.source.access : Access::kBytes;
    if (access == Access::kPlanar) {
      Octet octets[2 * kChannels];
      TR_UNROLL
      for (int i = 0; i < 2 * kChannels; ++i) octets[i] = Octet::load(rows[i % 2] + i / 2 * place.channel_stride);
      fill([&](int y, int x, int c) { return octets[2 * c + y][x]; });
    } else if (kChannels == 3 && access == Access::kInterleaved) {
      const Interleaved bytes[2] = {Interleaved::load(rows[0]), Interleaved::load(rows[1])};
      fill([&](int y, int x, int c) { return bytes[y][kChannels * x + c]; });
    } else if (kChannels == 3 && access == Access::kPacked) {
      fill([&](int y, int x, int c) { return byte_of(reinterpret_cast<const uint32_t*>(rows[y])[x], c); });
    } else {
      // The pointers step, since a table of offsets would take registers from the other ways too.
      const int32_t room = image.width - 1 - left;
      TR_UNROLL
      for (int y = 0; y < 2; ++y) {
        const uint8_t* pixel = rows[y] + lesser(room, 0) * place.strides[kAcross];
        TR_UNROLL
        for (int x = 0; x < kBlockSide; ++x) {
          TR_UNROLL
          for (int c = 0; c < kChannels; ++c) samples[y][x][c] = pixel[c * place.channel_stride];
          if (x < room) pixel += place.strides[kAcross];
        }
      }
    }
  }

  // Leaves out what lies past the image's edges.
  TR_DEVICE void store(const ImageJob& image, uint8_t* output, int32_t top, int32_t left) const {
    const Placement& place = image.output.placement;
    const Access access = left + kBlockSide <= image.width ? image.output.access : Access::kBytes;
    TR_UNROLL
    for (int y = 0; y < 2; ++y) {
      if (top + y == image.height) break;
      uint8_t* row = output + place.at(top + y, left);
      if (access == Access::kPlanar) {
        TR_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          Octet::of([&](int x) { return samples[y][x][c]; }).store(row + c * place.channel_stride);
        }
      } else if (kChannels == 3 && access == Access::kInterleaved) {
        Interleaved::of([&](int i) { return samples[y][i / kChannels][i % kChannels]; }).store(row);
      } else {
        TR_UNROLL
        for (int x = 0; x < kBlockSide; ++x, row += place.strides[kAcross]) {
          if (left + x == image.width) break;
          TR_UNROLL
          for (int c = 0; c < kChannels; ++c) row[c * place.channel_stride] = uint8_t(samples[y][x][c]);
        }
      }
    }
  }

 private:
  using Interleaved = Bytes<kChannels * kBlockSide>;

  template <class Sample>
  TR_DEVICE void fill(Sample sample) {
    TR_UNROLL
    for (int i = 0; i < 2 * kBlockSide * kChannels; ++i) {
      const int y = i / kChannels / kBlockSide, x = i / kChannels % kBlockSide, c = i % kChannels;
      samples[y][x][c] = sample(y, x, c);
    }
  }
};

}  // namespace torch_rocal::compress
