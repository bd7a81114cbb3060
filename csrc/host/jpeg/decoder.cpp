#include "host/jpeg/decoder.h"

#include <algorithm>

#include "host/jpeg/mcus.h"

namespace torch_rocal::jpeg {
namespace {

class Decoder {
 public:
  Decoder(const Request& request, Buffer& scratch) : request_(request), image_(request.image) {
    scratch.reset();
    const Offset<Lookups> lookups = scratch.add<Lookups>(kMaxScanTables);
    for (int c = 0; c < image_.component_count; ++c) {
      Plane& plane = image_.planes[c];
      plane.samples = scratch.add<uint8_t>(size_t(plane.blocks.height) * plane.pitch() * kBlockSide);
      for (int i = 0; i < kBlockSize; ++i) quantizers_[c][i] = int16_t(request.frame.quantizers[c][i]);
    }
    const size_t zeros_start = scratch.size();
    for (int c = 0; c < image_.component_count; ++c) {
      const Rect& blocks = image_.planes[c].blocks;
      blocks_[c] = scratch.add<Block>(size_t(image_.progressive ? blocks.height : rows_in_mcu(c)) * blocks.width);
      // Reading a refinement scan depends on these for the blocks above and beside the region too.
      if (image_.progressive) nonzero_[c] = scratch.add<uint64_t>(size_t(blocks.bottom()) * blocks_across(c));
    }
    workspace_ = scratch.data();
    std::memset(workspace_ + zeros_start, 0, scratch.size() - zeros_start);
    lookups_ = lookups.in(workspace_);
  }

  bool run(Mode mode, uint8_t* pixels) {
    for (uint32_t i = 0; i < image_.scan_count; ++i) {
      if (!read(request_.scan(i))) return false;
    }
    for (int c = 0; image_.progressive && c < image_.component_count; ++c) {
      if (!transform(c, 0, image_.planes[c].blocks.bottom())) return false;
    }
    convert_on_cpu(image_, workspace_, mode, pixels);
    return true;
  }

 private:
  int32_t blocks_across(int c) const { return ceil_div(image_.planes[c].component.width, kBlockSide); }

  int32_t rows_in_mcu(int c) const {
    int32_t rows = 1;
    for (uint32_t i = 0; i < image_.scan_count; ++i) rows = greater<int32_t>(rows, request_.scan(i).parts[c].down);
    return rows;
  }

  // The region's part of a row of blocks. Of a sequential file, only the current row of MCUs is kept.
  Block* kept_row(int c, int32_t y) const {
    const Rect& blocks = image_.planes[c].blocks;
    return blocks_[c].in(workspace_) + int64_t{image_.progressive ? y - blocks.top : y % rows_in_mcu(c)} * blocks.width;
  }

  // Makes the samples of those rows of blocks in [begin, end) that the region needs.
  bool transform(int c, int32_t begin, int32_t end) const {
    const Plane& plane = image_.planes[c];
    const Rect& blocks = plane.blocks;
    for (int32_t y = greater(begin, blocks.top); y < lesser(end, blocks.bottom()); ++y) {
      uint8_t* samples = plane.samples.in(workspace_) + plane.place(y * kBlockSide, blocks.left * kBlockSide);
      if (!transform_blocks(kept_row(c, y), blocks.width, quantizers_[c], samples, plane.pitch())) return false;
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

  void fill_slots(const Scan& scan, int32_t mcu_y, Slot* slots) {
    for (int c = 0; c < image_.component_count; ++c) {
      const McuPart part = scan.parts[c];
      const Rect& blocks = image_.planes[c].blocks;
      for (uint32_t i = 0; i < part.blocks(); ++i) {
        const int32_t y = mcu_y * part.down + i / part.across;
        const bool is_kept = y >= blocks.top && y < blocks.bottom();
        slots[part.first + i] = {
            lookups_ + slot_of(scan.dc_slots, part.first),
            lookups_ + slot_of(scan.ac_slots, part.first),
            predictions_ + c,
            is_kept ? kept_row(c, y) : nullptr,
            part.across,
            i % part.across - blocks.left,
            is_kept ? uint32_t(blocks.width) : 0,
            image_.progressive && scan.has_ac_symbols() ? nonzero_[c].in(workspace_) + y * blocks_across(c) : nullptr};
      }
    }
  }

  // From the restart before the region's first row to its last block.
  bool read(const Scan& scan) {
    for (int i = 0; i < scan.spec_count; ++i) lookups_[i].fill(scan.specs.in(request_.record)[i]);
    const uint8_t* data = request_.record + scan.data.bytes;
    const Segment* segments = scan.segments.in(request_.record);
    const uint32_t limit = request_.mcu_limit(scan), start = first_segment(scan) * scan.segment_mcus;
    Interval interval{BitReader(data), 0};
    Slot slots[kMaxMcuBlocks];
    for (uint32_t mcu = start; mcu < limit;) {  // To the end of a row or of a segment each time.
      const uint32_t y = mcu / scan.mcus_across, x = mcu % scan.mcus_across, segment = mcu / scan.segment_mcus;
      if (mcu % scan.segment_mcus == 0) {
        interval = {BitReader(data + segments[segment].first_byte), 0};
        std::fill_n(predictions_, kMaxComponents, 0);
      }
      if (x == 0 || mcu == start) fill_slots(scan, y, slots);
      const uint32_t row_end = lesser(mcu - x + scan.mcus_across, limit);
      const uint32_t count = lesser(row_end, (segment + 1) * scan.segment_mcus) - mcu;
      if (!read_mcus(scan, slots, x, x + count, data + segments[segment + 1].first_byte, interval)) {
        return false;
      }
      mcu += count;
      for (int c = 0; !image_.progressive && mcu == row_end && c < image_.component_count; ++c) {
        if (!transform(c, y * scan.parts[c].down, (y + 1) * scan.parts[c].down)) return false;
      }
    }
    return true;
  }

  const Request& request_;
  ImageJob image_;
  uint8_t* workspace_;
  Lookups* lookups_;
  Block quantizers_[kMaxComponents];
  uint32_t predictions_[kMaxComponents];
  Offset<Block> blocks_[kMaxComponents] = {};
  Offset<uint64_t> nonzero_[kMaxComponents] = {};
};

}  // namespace

bool decode_on_cpu(const Request& request, Mode mode, uint8_t* pixels) {
  thread_local Buffer scratch;
  return Decoder(request, scratch).run(mode, pixels);
}

}  // namespace torch_rocal::jpeg
