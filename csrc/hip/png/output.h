// Turns the marks of a DEFLATE stream into bytes, a tile at a time. All threads of a block work on one stream.
#pragma once

#include "hip/png/codes.h"

namespace torch_rocal::png {

// A thread resolves this many marks at a time. A token leaves its mark at its first byte and at the start of each group
// that it covers, so that no group needs another's to fill in the rest.
constexpr uint32_t kGroup = 8;
constexpr uint32_t kTileBytes = 16384;  // Half as much would save shared memory, and cost a quarter of the speed.

// Lives in shared memory. A mark of 0 repeats the one before.
struct Tile {
  union {
    uint16_t marks[kTileBytes];
    uint4 groups[kTileBytes / kGroup];
  };
  uint32_t sums[2];
};

template <int kThreads>
class Output {
 public:
  // Bytes past `wanted` are dropped, but for the rest of the last group.
  TR_DEVICE Output(Tile& tile, uint8_t* bytes, uint32_t wanted) : tile_(tile), bytes_(bytes), wanted_(wanted) {
    if (threadIdx.x < 2) tile_.sums[threadIdx.x] = 0;
    clear();
  }

  TR_DEVICE uint32_t tile_end() const { return start_ + kTileBytes; }
  TR_DEVICE void mark(uint32_t at, uint32_t mark) { tile_.marks[at - start_] = mark; }
  // Whether one of this thread's distances has reached back past the first byte.
  TR_DEVICE bool is_damaged() const { return is_damaged_; }

  // For when all bytes before `end` have their marks, as far as they lie in the tile. Returns whether the tile was
  // full, and more of them are wanted in the next.
  TR_DEVICE bool advance(uint32_t end) {
    if (start_ >= wanted_ || end < lesser(tile_end(), wanted_)) return false;
    __syncthreads();
    const uint32_t count = lesser(kTileBytes, wanted_ - start_);
    for (uint32_t slice = 0; slice < count; slice += kThreads * kGroup) resolve(slice + threadIdx.x * kGroup, count);
    clear();
    start_ += kTileBytes;
    return start_ < lesser(end, wanted_);
  }

  // Adler-32 (RFC 1950, 8.2), once all wanted bytes are written.
  TR_DEVICE uint32_t checksum() {
    constexpr uint32_t kModulus = 65521;
    atomicAdd(&tile_.sums[0], sum_ % kModulus);
    atomicAdd(&tile_.sums[1], uint32_t(weighted_sum_ % kModulus));
    __syncthreads();
    return (wanted_ % kModulus + tile_.sums[1]) % kModulus << 16 | (1 + tile_.sums[0]) % kModulus;
  }

 private:
  static_assert(kTileBytes % (kThreads * kGroup) == 0);

  TR_DEVICE void clear() {
    for (uint32_t group = threadIdx.x; group < kTileBytes / kGroup; group += kThreads) tile_.groups[group] = {};
    __syncthreads();
  }

  // A distance that leaves the tile leads to a byte that has been written. One within it leads to another mark, whose
  // distance is added to its own; so each round doubles the length of the chains that are done.
  TR_DEVICE void resolve(uint32_t first, uint32_t count) {
    const uint4 group = tile_.groups[first / kGroup];
    const uint32_t words[] = {group.x, group.y, group.z, group.w};
    uint32_t marks[kGroup];
    TR_UNROLL
    for (uint32_t i = 0, latest = 0; i < kGroup; ++i) {
      const uint32_t own = i % 2 ? words[i / 2] >> 16 : words[i / 2] & 0xFFFF, place = first + i;
      latest = own != 0 ? own : latest;
      marks[i] = place < count ? latest : kLiteral;
      if (marks[i] >= kLiteral || marks[i] <= place) continue;
      const bool exists = marks[i] <= start_ + place;
      marks[i] = kLiteral + (exists ? bytes_[start_ + place - marks[i]] : 0);
      is_damaged_ |= !exists;
    }
    for (bool was_open = true;;) {
      uint32_t all = kLiteral;
      TR_UNROLL
      for (const uint32_t mark : marks) all &= mark;
      const bool is_open = all != kLiteral;
      if (was_open) {
        tile_.groups[first / kGroup] = {marks[0] | marks[1] << 16, marks[2] | marks[3] << 16, marks[4] | marks[5] << 16,
                                        marks[6] | marks[7] << 16};
      }
      if (!__syncthreads_or(was_open = is_open)) break;
      if (is_open) {
        TR_UNROLL
        for (uint32_t i = 0; i < kGroup; ++i) {
          if (marks[i] >= kLiteral) continue;
          const uint32_t source = tile_.marks[first + i - marks[i]];
          marks[i] = source >= kLiteral ? source : marks[i] + source;
        }
      }
      __syncthreads();
    }
    if (first < count) write(start_ + first, marks);
  }

  TR_DEVICE void write(uint32_t at, uint32_t (&marks)[kGroup]) {
    uint32_t sum = 0, sum_of_sums = 0;
    TR_UNROLL
    for (uint32_t& mark : marks) mark &= 255, sum += mark, sum_of_sums += sum;
    // Each byte counts once for itself and for each that follows it.
    sum_ += sum, weighted_sum_ += int64_t{int32_t(wanted_ - at - kGroup)} * sum + sum_of_sums;
    *reinterpret_cast<uint2*>(bytes_ + at) = {word_of(marks[0], marks[1], marks[2], marks[3]),
                                              word_of(marks[4], marks[5], marks[6], marks[7])};
  }

  Tile& tile_;
  uint8_t* const bytes_;
  const uint32_t wanted_;
  uint32_t start_ = 0;  // Of the tile.
  uint32_t sum_ = 0;
  int64_t weighted_sum_ = 0;
  bool is_damaged_ = false;
};

}  // namespace torch_rocal::png
