// The plan for decoding a batch. Its offsets count from the start of the workspace, which holds, in this order:
// the records, scratch space, the block indices (cleared before use), and the plan's lists.
#pragma once

#include "common/jpeg/huffman.h"

namespace torch_rocal::jpeg {

constexpr uint32_t kChunkSpans = 256;  // Spans that one thread block walks.
constexpr uint32_t kTileBlocks = 128;  // DCT blocks that one thread block reconstructs.
constexpr int32_t kQuad = 4;           // Pixels that one thread converts at a time.
constexpr uint32_t kTileQuads = 2048;  // Quads that one thread block converts.

enum class Mode : int32_t { kRgb, kBgr, kGray };

// Colour pixels take a whole word, so that they move in one access.
TR_INLINE constexpr int32_t pixel_bytes(Mode mode) { return mode == Mode::kGray ? 1 : 4; }

struct Span {
  uint16_t entry, exit;  // Packed `Cursor`s.
  uint32_t blocks;       // Ended inside the span; once settled, ended before it.
};

struct ScanJob {
  Scan scan;  // With its offsets moved to count from the workspace.
  Offset<Table> tables;
  Offset<Span> spans;
  // For each block, in the scan's order, where its AC symbols start: see `hip/jpeg/replay.h`.
  Offset<uint32_t> index;
  // Running sums of the DC differences, component after component.
  Offset<uint16_t> dc_sums;
  uint32_t mcu_limit;  // MCUs up to the last that the region needs.
  uint32_t sample;     // The image's place in the batch.

  TR_INLINE uint32_t block_limit() const { return mcu_limit * scan.mcu_blocks; }
};

// The samples of one component that the region needs.
struct Plane {
  Offset<uint8_t> samples;
  Rect blocks;
  Component component;

  TR_INLINE int32_t pitch() const { return blocks.width * kBlockSide; }
  // From the plane's first sample to the one at (y, x) of the whole component.
  TR_INLINE int32_t place(int32_t y, int32_t x) const {
    return (y - blocks.top * kBlockSide) * pitch() + x - blocks.left * kBlockSide;
  }
};

struct ImageJob {
  Offset<Frame> frame;
  Offset<uint8_t> pixels;  // In the output, not the workspace. Rows are packed.
  Rect region;             // As stored, widened to whole quads.
  Plane planes[kMaxComponents];
  uint32_t first_scan, scan_count;
  uint32_t sample;
  uint8_t component_count;
  ColorSpace color_space;
  bool progressive;
};

struct Plan {
  List<ImageJob> images;
  List<ScanJob> scans;
  List<Task> table_tasks;   // job: a scan; y: one of its tables.
  List<Task> chunk_tasks;   // job: a scan; y: the first span.
  List<Task> settle_tasks;  // job: a scan.
  List<Task> dc_tasks;      // job: a scan; x: a component.
  List<Task> refine_tasks;  // job: an image; x: a component; y: the last of its scans that refines AC coefficients.
  List<Task> block_tasks;   // job: an image; x: a component; y: the first block of its plane.
  List<Task> quad_tasks;    // job: an image; y: the first quad of its region.
  List<uint8_t> lists;      // All of the above.
  List<uint8_t> indices;
  int32_t max_scan_tables;
  Mode mode;

  TR_INLINE int64_t workspace_bytes() const { return lists.items.bytes + lists.count; }
};

}  // namespace torch_rocal::jpeg
