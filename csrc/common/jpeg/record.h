// A record: one JPEG file as the parser leaves it for the decoders. It starts with a `Frame`, and its offsets count
// from there. Markers and stuffed bytes are gone from the scans, and every field has been checked.
// Clause numbers refer to ITU-T T.81.
#pragma once

#include "common/base.h"

namespace torch_rocal::jpeg {

constexpr int kBlockSide = 8;
constexpr int kBlockSize = 64;
constexpr int kMaxComponents = 4;
constexpr int kMaxMcuBlocks = 10;  // B.2.3
constexpr int kMaxCodeBits = 16;   // B.2.4.2
constexpr int kMaxSymbols = 256;
constexpr int kMaxScanTables = 6;  // As many as fit in shared memory beside a chunk of spans.
constexpr int kMaxScans = 64;
// Readable bytes after a record's last scan: more than the longest block, so a reader needs no check inside one.
constexpr int kScanSlack = 320;

// Scans are cut into spans, one for each GPU thread. An odd count of words spreads them over the shared memory banks.
constexpr uint32_t kSpanBytes = 33 * 4;

enum class ColorSpace : uint8_t { kGray, kYCbCr, kRgb, kCmyk, kYcck };

// How a component is stretched to the image's size; libjpeg calls the smooth ways "fancy".
enum class Upsampling : uint8_t { kNone, kSmoothAcross, kSmoothDown, kSmoothBoth, kRepeat };

enum class ScanKind : uint8_t { kSequential, kDcFirst, kDcRefine, kAcFirst, kAcRefine };

// The meaning of a table's symbols.
enum class TableKind : uint8_t { kDcThenAc, kDcOnly, kAcSequential, kAcFirst, kAcRefine };

struct TableSpec {
  uint8_t counts[kMaxCodeBits];  // Codes of each length, from 1 bit up.
  uint8_t symbols[kMaxSymbols];
  TableKind kind;
};

// A restart interval. A scan's list ends with one more entry that holds the totals.
struct Segment {
  uint32_t first_byte;
  uint32_t first_span;
};

// The blocks that one component has in each MCU of a scan.
struct McuPart {
  uint8_t first;  // Position of the first among the MCU's blocks.
  uint8_t across, down;

  TR_INLINE uint32_t blocks() const { return across * down; }
};

constexpr int kSlotBits = 3;

struct Scan {
  Offset<uint32_t> data;
  Offset<Segment> segments;
  Offset<TableSpec> specs;
  uint32_t segment_count, span_count, byte_count;
  uint32_t mcus_across, mcus_down;
  uint32_t segment_mcus;  // MCUs in each segment but the last.
  // For each block of an MCU, `kSlotBits` bits: which of `specs` decodes its DC and its AC symbols.
  uint32_t dc_slots, ac_slots;
  ScanKind kind;
  uint8_t band_first, band_last, shift;  // Ss, Se and Al (B.2.3); a sequential scan has the band 1 to 63.
  uint8_t spec_count;
  uint8_t mcu_blocks;
  uint8_t slot_period;            // The tables repeat after this many blocks.
  McuPart parts[kMaxComponents];  // By the frame's component; empty for those that the scan lacks.

  TR_INLINE bool has_dc_symbols() const { return kind == ScanKind::kSequential || kind == ScanKind::kDcFirst; }
  TR_INLINE bool has_ac_symbols() const { return kind != ScanKind::kDcFirst && kind != ScanKind::kDcRefine; }
  TR_INLINE bool is_refinement() const { return kind == ScanKind::kDcRefine || kind == ScanKind::kAcRefine; }
  TR_INLINE uint32_t block_count() const { return mcus_across * mcus_down * mcu_blocks; }
  TR_INLINE uint32_t segment_blocks() const { return segment_mcus * mcu_blocks; }
};

TR_INLINE uint32_t slot_of(uint32_t slots, uint32_t block) {
  return (slots >> (block * kSlotBits)) & ((1 << kSlotBits) - 1);
}

struct Component {
  int32_t height, width;  // In samples.
  uint8_t stretch_down, stretch_across;
  Upsampling upsampling;
};

struct Frame {
  List<Scan> scans;
  int64_t record_bytes;
  int32_t height, width;  // As stored, before any orientation.
  uint8_t component_count;
  ColorSpace color_space;
  bool progressive;
  uint8_t orientation;  // EXIF's 1 to 8; 1 unless the parser was asked for it.
  Component components[kMaxComponents];
  uint16_t quantizers[kMaxComponents][kBlockSize];  // In zig-zag order.

  TR_INLINE bool transposed() const { return orientation >= 5; }
};

}  // namespace torch_rocal::jpeg
