// The CPU's Huffman tables. Each look-up has to wait for the one before it, so these take several symbols at once.
#pragma once

#include "common/jpeg/huffman.h"

namespace torch_rocal::jpeg {

// An `advance` counts the coefficients passed. It has this added if an end-of-band symbol follows them.
constexpr uint32_t kThenEnds = 128;
// The `advance` where a code is too long or invalid. It fits no band, and so leads to `Codes`.
constexpr uint32_t kAskCodes = 255;

// Decodes one or two AC symbols: a leading one that is in view with its value, and a last one whose code is.
struct Pairs {
  static constexpr int kBits = 10;

  struct alignas(4) Entry {
    uint8_t bits, advance;  // Of both.
    uint8_t nibbles;
    int8_t lead_value;  // Without a leading symbol this and its run are zero, which is harmless to store.

    TR_INLINE uint32_t lead_run() const { return nibbles >> 4; }
    TR_INLINE uint32_t last_value_bits() const { return nibbles & 15; }
  };

  void fill(const TableSpec& spec);

  Entry entries[1 << kBits];
};

// Passes over all the AC symbols of a sequential scan whose codes are in view.
struct Skips {
  static constexpr int kBits = 11;

  struct alignas(2) Entry {
    uint8_t bits, advance;
  };

  void fill(const TableSpec& spec);

  Entry entries[1 << kBits];
};

struct Lookups {
  // Fills those that the table's kind needs.
  void fill(const TableSpec& spec);

  Codes codes;
  Pairs pairs;
  Skips skips;
};

}  // namespace torch_rocal::jpeg
