// Walking a span of a scan without decoding its values: what synchronising and indexing share.
#pragma once

#include "hip/block.h"
#include "hip/jpeg/bit_reader.h"
#include "hip/jpeg/stages.h"

namespace torch_rocal::jpeg {

// The decoder's state between two symbols, but for the bit position.
struct Cursor {
  uint32_t overshoot;  // Bits past the start of the span: the last stride of the span before ends inside this one.
  uint32_t index;      // Of the next coefficient, from the start of the block's band.
  uint32_t phase;      // The block's place in the cycle of tables, times `kSlotBits`.

  // Zero is the state at the start of a segment, and also the guess for every other span.
  TR_DEVICE uint16_t pack() const { return uint16_t(overshoot | index << 5 | phase << 11); }
  TR_DEVICE static Cursor unpack(uint32_t packed) { return {packed & 31, (packed >> 5) & 63, packed >> 11}; }
};

struct SpanPlace {
  uint32_t segment, first_span;  // The segment that holds the span, and that segment's first span.
  uint32_t begin, end;           // In bits.
  uint32_t segment_end;
};

TR_DEVICE SpanPlace locate_span(const Batch& batch, const Scan& scan, uint32_t span) {
  const Segment* segments = batch[scan.segments];
  uint32_t low = 0;
  for (uint32_t high = scan.segment_count; high - low > 1;) {
    const uint32_t middle = (low + high) / 2;
    if (segments[middle].first_span <= span) {
      low = middle;
    } else {
      high = middle;
    }
  }
  const uint32_t begin = segments[low].first_byte + (span - segments[low].first_span) * kSpanBytes;
  const uint32_t limit = segments[low + 1].first_byte;
  return {low, segments[low].first_span, begin * 8, lesser(begin + kSpanBytes, limit) * 8, limit * 8};
}

// A scan's look-up tables in shared memory. Kernels put this last and ask only for the room that the batch needs.
union SharedTables {
  Strides strides[kMaxScanTables];
  Codes codes;  // For first passes over an AC band, which take one symbol at a time.

  template <int kThreads>
  TR_DEVICE void load(const Batch& batch, const ScanJob& job) {
    const Table* tables = batch[job.tables];
    if (job.scan.kind == ScanKind::kAcFirst) return copy_together<kThreads>(codes, tables->codes);
    for (int i = 0; i < job.scan.spec_count; ++i) copy_together<kThreads>(strides[i], tables[i].strides);
  }

  static size_t unused_bytes(const Plan& plan) { return (kMaxScanTables - plan.max_scan_tables) * sizeof(Strides); }
};

// The bytes of a chunk of spans in shared memory. Neighbouring threads read a span apart, which global memory and its
// caches serve badly.
struct alignas(16) SharedChunk {
  // Room for starting on a 16-byte boundary, and for what a reader fetches beyond the end.
  static constexpr uint32_t kExtraBytes = 16;
  uint32_t words[(kChunkSpans * kSpanBytes + 3 * kExtraBytes) / 4];

  // Returns the position in the scan of the first bit loaded.
  TR_DEVICE uint32_t load(const Batch& batch, const Scan& scan, uint32_t first_span) {
    const uint32_t last_span = lesser(first_span + kChunkSpans, scan.span_count) - 1;
    const uint32_t first = locate_span(batch, scan, first_span).begin / 8 / sizeof(uint4);
    const uint32_t end = ceil_div(locate_span(batch, scan, last_span).end / 8 + kExtraBytes, sizeof(uint4));
    const auto* source = reinterpret_cast<const uint4*>(batch[scan.data]);
    for (uint32_t i = first + threadIdx.x; i < end; i += kChunkSpans) {
      const uint4 v = source[i];
      reinterpret_cast<uint4*>(words)[i - first] = {swap_bytes(v.x), swap_bytes(v.y), swap_bytes(v.z), swap_bytes(v.w)};
    }
    return first * sizeof(uint4) * 8;
  }
};

struct Walk {
  Cursor exit;
  uint32_t position;
  uint32_t blocks;  // That ended on the way.
  bool valid;
};

class Walker {
 public:
  TR_DEVICE Walker(const Batch& batch, const ScanJob& job, const SharedTables& shared)
      : shared_(shared),
        tables_(batch[job.tables]),
        dc_slots_(job.scan.dc_slots),
        ac_slots_(job.scan.ac_slots),
        period_(job.scan.slot_period * kSlotBits),
        band_size_(job.scan.kind == ScanKind::kAcFirst ? job.scan.band_last - job.scan.band_first + 1 : 0) {}

  // Walks from `cursor` to the first symbol boundary at or after the bit `end`. Calls `on_block(ended, position)` at
  // the start of each block that has symbols, and stops there if that returns false. Every turn takes a bit or more.
  template <bool kSwapped, class OnBlock>
  TR_DEVICE Walk walk(const uint32_t* words, uint32_t begin, uint32_t end, Cursor cursor, OnBlock on_block) const {
    BitReader<kSwapped> reader(words, begin + cursor.overshoot);
    Walk walk{cursor, 0, 0, true};
    if (band_size_ == 0) {
      while (reader.position() < end && (walk.exit.index != 0 || on_block(walk.blocks, reader.position()))) {
        step_interleaved(reader, walk);
      }
    } else {
      while (reader.position() < end && (walk.exit.index != 0 || on_block(walk.blocks, reader.position()))) {
        step_band(reader, walk);
      }
    }
    walk.position = reader.position();
    walk.exit.overshoot = (walk.position - end) & 31;
    return walk;
  }

 private:
  template <class Reader>
  TR_DEVICE void step_interleaved(Reader& reader, Walk& walk) const {
    Cursor& cursor = walk.exit;
    const uint32_t slot = ((cursor.index == 0 ? dc_slots_ : ac_slots_) >> cursor.phase) & ((1 << kSlotBits) - 1);
    Stride stride = shared_.strides[slot].lookup(reader.code(), cursor.index);
    if (stride.packed == 0) {
      const Symbol symbol = tables_[slot].codes.lookup(reader.code());
      walk.valid &= symbol.valid();
      stride = Stride::of(symbol);
    }
    reader.skip(stride.bits());
    cursor.index += stride.advance();
    if (cursor.index >= kBlockSize) {
      cursor.index = 0;
      cursor.phase = cursor.phase + kSlotBits == period_ ? 0 : cursor.phase + kSlotBits;
      ++walk.blocks;
    }
  }

  template <class Reader>
  TR_DEVICE void step_band(Reader& reader, Walk& walk) const {
    const Symbol symbol = shared_.codes.lookup(reader.code());
    walk.valid &= symbol.valid();
    walk.exit.index += symbol.advance();
    if (walk.exit.index >= band_size_) {
      walk.exit.index = 0;
      walk.blocks += symbol.ends_block() ? symbol.run_length(reader.window()) : 1;
    }
    reader.skip(symbol.bits());
  }

  const SharedTables& shared_;
  const Table* tables_;
  uint32_t dc_slots_, ac_slots_, period_, band_size_;
};

}  // namespace torch_rocal::jpeg
