#include "host/jpeg/decoder.h"

#include "common/jpeg/blocks.h"
#include "host/jpeg/block.h"

namespace torch_rocal::jpeg {
namespace {

// Refills without a branch. The next code never has to wait for that, since 24 bits or more are always left.
class BitReader {
 public:
  explicit BitReader(const uint8_t* start) : next_(start) {
    refill();
    code_ = window();
  }

  TR_INLINE uint32_t window() const { return uint32_t(bits_ >> 32); }
  TR_INLINE uint32_t code() const { return code_; }
  TR_INLINE bool is_past(const uint8_t* end) const { return (next_ - end) * 8 > int64_t{count_}; }

  TR_INLINE void skip(uint32_t bits) {
    bits_ <<= bits;
    count_ -= bits;
    code_ = window();
    refill();
  }

 private:
  TR_INLINE void refill() {
    uint64_t word;
    std::memcpy(&word, next_, sizeof(word));
    bits_ |= __builtin_bswap64(word) >> count_;
    next_ += (63 - count_) >> 3;
    count_ |= 56;
  }

  const uint8_t* next_;
  uint64_t bits_ = 0;
  uint32_t count_ = 0, code_;
};

// What is known of a block of a progressive file.
struct Coefficients {
  int16_t values[kBlockSize];
  uint64_t nonzero;
};

// What a restart marker resets.
struct Interval {
  BitReader reader;
  uint32_t predictions[kMaxComponents];
  uint32_t run;  // Blocks left of an end-of-band run.
};

class Decoder {
 public:
  Decoder(const Request& request, Buffer& scratch) : request_(request), image_(request.image) {
    scratch.reset();
    const Offset<Table> tables = scratch.add<Table>(kMaxScanTables);
    for (int c = 0; c < image_.component_count; ++c) {
      Plane& plane = image_.planes[c];
      plane.samples = scratch.add<uint8_t>(size_t(plane.blocks.height) * plane.pitch() * kBlockSide);
      if (!image_.progressive) continue;
      // Blocks above and beside the region are kept too: reading a refinement scan depends on them.
      const size_t blocks = size_t(plane.blocks.bottom()) * blocks_across(c);
      coefficients_[c] = scratch.add<Coefficients>(blocks);
      std::memset(coefficients_[c].in(scratch.data()), 0, blocks * sizeof(Coefficients));
    }
    workspace_ = scratch.data();
    tables_ = tables.in(workspace_);
  }

  bool run(Mode mode, uint8_t* pixels) {
    for (uint32_t i = 0; i < image_.scan_count; ++i) {
      const Scan& scan = request_.scan(i);
      build_tables(scan);
      if (!(image_.progressive ? read_progressive(scan) : read_sequential(scan))) return false;
    }
    if (image_.progressive && !transform_coefficients()) return false;
    convert_on_cpu(image_, workspace_, mode, pixels);
    return true;
  }

 private:
  int32_t blocks_across(int c) const { return ceil_div(image_.planes[c].component.width, kBlockSide); }

  void build_tables(const Scan& scan) {
    for (int i = 0; i < scan.spec_count; ++i) {
      const TableSpec& spec = scan.specs.in(request_.record)[i];
      Codes& codes = tables_[i].codes = {};
      codes.fill_lengths(spec);
      for (int rank = 0; rank < kMaxSymbols; ++rank) codes.fill_symbol(spec, rank);
      if (spec.kind != TableKind::kAcSequential) continue;
      for (int pattern = 0; pattern < kLookupSize; ++pattern) tables_[i].strides.fill(codes, spec.kind, pattern);
    }
  }

  // Calls `read_block(interval, component, y, x, block of the MCU)` for each block, from the restart before the
  // region's first row to its last block, until that returns false.
  template <class ReadBlock>
  TR_INLINE bool for_each_block(const Scan& scan, ReadBlock read_block) {
    const uint8_t* data = request_.record + scan.data.bytes;
    const Segment* segments = scan.segments.in(request_.record);
    const uint32_t limit = request_.mcu_limit(scan);
    for (uint32_t i = first_segment(scan), mcu = i * scan.segment_mcus; mcu < limit; ++i) {
      Interval interval{BitReader(data + segments[i].first_byte), {}, 0};
      const uint8_t* end = data + segments[i + 1].first_byte;
      for (const uint32_t stop = lesser(mcu + scan.segment_mcus, limit); mcu < stop; ++mcu) {
        const int32_t mcu_y = mcu / scan.mcus_across, mcu_x = mcu % scan.mcus_across;
        for (int c = 0; c < image_.component_count; ++c) {
          const McuPart part = scan.parts[c];
          for (int32_t y = mcu_y * part.down; y < (mcu_y + 1) * part.down; ++y) {
            for (int32_t x = mcu_x * part.across; x < (mcu_x + 1) * part.across; ++x) {
              if (!read_block(interval, c, y, x, part.first) || interval.reader.is_past(end)) return false;
            }
          }
        }
      }
    }
    return true;
  }

  // The scans of a progressive file need not restart at the same blocks, so they are all read from the start.
  uint32_t first_segment(const Scan& scan) const {
    if (image_.progressive) return 0;
    uint32_t row = scan.mcus_down;
    for (int c = 0; c < image_.component_count; ++c) {
      if (scan.parts[c].blocks() != 0) row = lesser<uint32_t>(row, image_.planes[c].blocks.top / scan.parts[c].down);
    }
    return row * scan.mcus_across / scan.segment_mcus;
  }

  TR_INLINE bool read_dc(Interval& interval, int c, uint32_t slot) const {
    const Symbol symbol = tables_[slot].codes.lookup(interval.reader.code());
    interval.predictions[c] += symbol.value(interval.reader.window());
    interval.reader.skip(symbol.bits());
    return symbol.valid();
  }

  TR_INLINE static bool skip_band(BitReader& reader, const Table& table) {
    for (uint32_t index = 1; index < kBlockSize;) {
      Stride stride = table.strides.lookup(reader.code(), index);
      if (stride.packed == 0) {
        const Symbol symbol = table.codes.lookup(reader.code());
        if (!symbol.valid()) return false;
        stride = Stride::of(symbol);
      }
      reader.skip(stride.bits());
      index += stride.advance();
    }
    return true;
  }

  bool transform(Block& block, int c, int32_t y, int32_t x) const {
    const Plane& plane = image_.planes[c];
    return block.transform(plane.samples.in(workspace_) + plane.place(y * kBlockSide, x * kBlockSide), plane.pitch());
  }

  bool read_sequential(const Scan& scan) {
    Block block;
    return for_each_block(scan, [&](Interval& interval, int c, int32_t y, int32_t x, uint32_t first) {
      if (!read_dc(interval, c, slot_of(scan.dc_slots, first))) return false;
      const Table& table = tables_[slot_of(scan.ac_slots, first)];
      BitReader reader = interval.reader;  // A copy stays in registers.
      bool intact;
      if (image_.planes[c].blocks.contains(y, x)) {
        block.use(request_.frame.quantizers[c]);
        block.set(0, int16_t(interval.predictions[c]));
        intact =
            decode_band(reader, table.codes, {1, kBlockSize - 1, 0}, block) != kDamaged && transform(block, c, y, x);
      } else {
        intact = skip_band(reader, table);
      }
      interval.reader = reader;
      return intact;
    });
  }

  bool read_progressive(const Scan& scan) {
    const Band band = Band::of(scan);
    return for_each_block(scan, [&](Interval& interval, int c, int32_t y, int32_t x, uint32_t first) {
      Coefficients unused{};  // For the blocks that only fill up an MCU.
      const bool kept = y < image_.planes[c].blocks.bottom() && x < blocks_across(c);
      Coefficients& block = kept ? coefficients_[c].in(workspace_)[y * blocks_across(c) + x] : unused;
      if (scan.kind == ScanKind::kDcFirst) {
        const bool valid = read_dc(interval, c, slot_of(scan.dc_slots, first));
        block.values[0] = int16_t(interval.predictions[c] << band.shift);
        return valid;
      }
      if (scan.kind == ScanKind::kDcRefine) {
        block.values[0] |= interval.reader.code() >> 31 << band.shift;
        interval.reader.skip(1);
        return true;
      }
      const bool in_run = interval.run != 0;
      CoefficientSink<2, true> sink{block.values, block.nonzero, 1 << band.shift};
      BitReader reader = interval.reader;
      uint32_t ended = 1;
      if (scan.kind == ScanKind::kAcRefine) {
        ended = refine_band(reader, tables_->codes, band, block.nonzero, in_run, sink);
      } else if (!in_run) {
        ended = decode_band(reader, tables_->codes, band, sink);
      }
      interval.reader = reader;
      interval.run = (in_run ? interval.run : ended) - 1;
      block.nonzero = sink.nonzero;
      return ended != kDamaged;
    });
  }

  bool transform_coefficients() const {
    Block block;
    for (int c = 0; c < image_.component_count; ++c) {
      const Rect& blocks = image_.planes[c].blocks;
      block.use(request_.frame.quantizers[c]);
      for (int32_t y = blocks.top; y < blocks.bottom(); ++y) {
        for (int32_t x = blocks.left; x < blocks.right(); ++x) {
          const Coefficients& known = coefficients_[c].in(workspace_)[y * blocks_across(c) + x];
          for (uint64_t left = known.nonzero | 1; left != 0; left &= left - 1) {
            block.set(lowest_bit(left), known.values[lowest_bit(left)]);
          }
          if (!transform(block, c, y, x)) return false;
        }
      }
    }
    return true;
  }

  const Request& request_;
  ImageJob image_;
  uint8_t* workspace_;
  Table* tables_;
  Offset<Coefficients> coefficients_[kMaxComponents] = {};
};

}  // namespace

bool decode_on_cpu(const Request& request, Mode mode, uint8_t* pixels) {
  thread_local Buffer scratch;
  return Decoder(request, scratch).run(mode, pixels);
}

}  // namespace torch_rocal::jpeg
