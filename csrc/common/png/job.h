// The plan for decoding a batch of PNGs. Its offsets count from the start of the workspace, which holds, in this order:
// the records, scratch space, and the plan's lists.
#pragma once

#include "common/form.h"
#include "common/png/record.h"

namespace torch_rocal::png {

// Rows are unfiltered in chunks of this many bytes, which every size of pixel divides.
constexpr uint32_t kChunkBytes = 24;
// Readable bytes after the inflated rows, since a chunk is loaded as whole words.
constexpr uint32_t kRowSlack = 2 * kChunkBytes;
constexpr uint32_t kTilePixels = 4096;  // Pixels that one thread block converts.

struct ImageJob {
  Frame frame;  // With its offsets moved to count from the workspace.
  Rect region;
  Offset<uint8_t> rows;    // Inflated, down to the region's last.
  Offset<uint8_t> plane;   // The region's rows and chunks, unfiltered.
  Offset<uint8_t> carry;   // The last row that a band of rows leaves to the next.
  Offset<uint8_t> pixels;  // In the output, not the workspace. Rows are packed.
  uint32_t sample;         // The image's place in the batch.

  TR_INLINE uint32_t inflated_bytes() const { return region.bottom() * frame.pitch(); }
  TR_INLINE bool reaches_the_end() const { return region.bottom() == frame.height; }
  TR_INLINE uint32_t first_chunk() const { return region.left * frame.pixel_bits() / 8 / kChunkBytes; }
  TR_INLINE uint32_t end_chunk() const { return ceil_div(frame.bytes_of(region.right()), kChunkBytes); }
  TR_INLINE uint32_t plane_pitch() const { return (end_chunk() - first_chunk()) * kChunkBytes; }
};

struct Plan {
  List<ImageJob> images;  // The longest streams first.
  List<Task> tile_tasks;  // job: an image; y: the first pixel of its region.
  List<uint8_t> lists;    // Both of the above.
  Form form;

  TR_INLINE int64_t workspace_bytes() const { return lists.items.bytes + lists.count; }
};

}  // namespace torch_rocal::png
