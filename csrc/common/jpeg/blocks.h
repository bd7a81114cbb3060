// Entropy decoding of one block (T.81 F.2.2 and G.2).
//
// A `Reader` gives `window()`, the next 32 bits; `code()`, of which only the top 16 bits count; and `skip(bits)`.
// A `Sink` takes `set(index, value)` and `correct(index)`, which moves a coefficient one step away from zero.
// Indices are in zig-zag order. Whatever libjpeg would only warn about is `kDamaged` here, and left to Pillow.
#pragma once

#include "common/jpeg/huffman.h"

namespace torch_rocal::jpeg {

// The decoders return the count of blocks that they ended: 1, an end-of-band run's length, or this.
constexpr uint32_t kDamaged = 0;

// The coefficients that a scan codes, and by how many bits it scales them.
struct Band {
  uint32_t first, last, shift;

  TR_INLINE static Band of(const Scan& scan) { return {scan.band_first, scan.band_last, scan.shift}; }
  TR_INLINE uint64_t mask() const { return (~uint64_t{0} << first) & (~uint64_t{0} >> (63 - last)); }
};

// The AC coefficients of a sequential scan, or the first pass over a band.
template <class Reader, class Sink>
TR_INLINE uint32_t decode_band(Reader& reader, const Codes& codes, Band band, Sink& sink) {
  for (uint32_t next = band.first; next <= band.last;) {
    const Symbol symbol = codes.lookup(reader.code());
    const uint32_t window = reader.window();
    reader.skip(symbol.bits());
    next += symbol.advance();
    if (next > band.last + 1) return symbol.advance() == Symbol::kEndOfBlock ? symbol.run_length(window) : kDamaged;
    sink.set(next - 1, symbol.value(window) * (1 << band.shift));
  }
  return 1;
}

// Reads one correction bit for each coefficient in `indices`.
template <class Reader, class Sink>
TR_INLINE void correct_all(Reader& reader, uint64_t indices, Sink& sink) {
  for (; indices != 0; indices &= indices - 1) {
    if (reader.code() >> 31) sink.correct(lowest_bit(indices));
    reader.skip(1);
  }
}

// A later pass over a band. `nonzero` marks the coefficients that earlier scans have set. A block inside an
// end-of-band run has no symbols, only corrections.
template <class Reader, class Sink>
TR_INLINE uint32_t refine_band(Reader& reader, const Codes& codes, Band band, uint64_t nonzero, bool in_run,
                               Sink& sink) {
  uint64_t ahead = band.mask();
  uint32_t ended = 1;
  while (!in_run && ahead != 0) {
    const Symbol symbol = codes.lookup(reader.code());
    const uint32_t window = reader.window();
    reader.skip(symbol.bits());
    if (symbol.ends_block()) {
      if (!symbol.valid()) return kDamaged;
      ended = symbol.run_length(window);
      break;
    }
    uint64_t zeros = ahead & ~nonzero;
    for (uint32_t i = 1; i < symbol.advance(); ++i) zeros &= zeros - 1;
    if (zeros == 0) return kDamaged;
    const uint64_t passed = zeros ^ (zeros - 1);
    correct_all(reader, ahead & nonzero & passed, sink);
    sink.set(lowest_bit(zeros), symbol.value(window) * (1 << band.shift));
    ahead &= ~passed;
  }
  correct_all(reader, ahead & nonzero, sink);
  return ended;
}

// Keeps a block's coefficients, `kPairStride` values apart for each two, and optionally which are not zero.
template <int kPairStride, bool kTrackNonzero>
struct CoefficientSink {
  int16_t* values;
  uint64_t nonzero;
  int32_t step;  // Of a correction.

  TR_INLINE int16_t& at(uint32_t index) {
    return values[kPairStride == 2 ? index : (index >> 1) * kPairStride + (index & 1)];
  }
  TR_INLINE void set(uint32_t index, int32_t value) {
    at(index) = int16_t(value);
    if (kTrackNonzero) nonzero |= uint64_t{value != 0} << index;
  }
  TR_INLINE void correct(uint32_t index) {
    int16_t& value = at(index);
    value = int16_t(value + (value < 0 ? -step : step));
  }
};

}  // namespace torch_rocal::jpeg
