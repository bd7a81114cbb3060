// A block's quantised coefficients on the CPU, and their way to samples.
#pragma once

#include <array>

#include "common/jpeg/idct.h"

namespace torch_rocal::jpeg {

// The IDCT multiplies and adds two neighbouring values at once. These are its pairs, along both axes.
constexpr int kPairedOrder[kBlockSide] = {0, 4, 2, 6, 1, 3, 5, 7};

// Keeps 64 values where the IDCT wants them: for each pair of rows, their columns in turn.
class Block {
 public:
  // `index` is in zig-zag order.
  TR_INLINE int16_t& operator[](size_t index) { return values_[kPlaces[index]]; }
  TR_INLINE int16_t operator[](size_t index) const { return values_[kPlaces[index]]; }
  TR_INLINE int16_t& at(int row, int column) { return (*this)[zigzag_index(row, column)]; }
  TR_INLINE const int16_t* data() const { return values_; }

 private:
  static constexpr auto kPlaces = [] {
    std::array<uint8_t, kBlockSize> places{};
    for (int place = 0; place < kBlockSize; ++place) {
      const int row = kPairedOrder[place / 16 * 2 + place % 2], column = kPairedOrder[place / 2 % kBlockSide];
      places[zigzag_index(row, column)] = uint8_t(place);
    }
    return places;
  }();

  int16_t values_[kBlockSize] = {};
};

// Dequantises and transforms `count` blocks that lie side by side, and leaves them zero. Returns false if one leaves
// the range in which all versions of libjpeg agree.
bool transform_blocks(Block* blocks, int32_t count, const Block& quantizers, uint8_t* samples, int32_t pitch);

}  // namespace torch_rocal::jpeg
