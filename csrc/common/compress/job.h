// The plan for giving a batch the artefacts of JPEG. Its offsets count from the start of the workspace: the planes,
// then the plan's lists.
#pragma once

#include "common/compress/encoding.h"
#include "common/placement.h"

namespace torch_rocal::compress {

constexpr int32_t kMcuSide = 16;     // Grey images are cut up alike, which changes none of their blocks.
constexpr uint32_t kTileMcus = 32;   // Of one thread block. They are numbered through the image.
constexpr int32_t kUnchanged = 0;    // As a quality.
constexpr int32_t kMaxSide = 65500;  // libjpeg's limit.

// How the kernels may move eight pixels of a row, from a column that is a multiple of eight.
enum class Access : int32_t {
  kBytes,
  kPlanar,       // Eight aligned bytes a channel.
  kInterleaved,  // Three times eight aligned bytes.
  kPacked,       // An aligned word a pixel. Only for reading, since the fourth byte is not the image's.
};

struct Pixels {
  Placement placement;
  Access access;
};

struct ImageJob {
  Pixels source, output;
  Offset<uint8_t> planes;  // Y, then any Cb and Cr, each padded to whole MCUs.
  int32_t height, width;
  int32_t quality;

  TR_INLINE int32_t mcus_down() const { return ceil_div(height, kMcuSide); }
  TR_INLINE int32_t mcus_across() const { return ceil_div(width, kMcuSide); }
  TR_INLINE int32_t mcus() const { return mcus_down() * mcus_across(); }
  TR_INLINE int32_t chroma_height() const { return ceil_div(height, 2); }
  TR_INLINE int32_t chroma_width() const { return ceil_div(width, 2); }
  // libjpeg does not smooth a component this narrow.
  TR_INLINE bool repeats_chroma() const { return chroma_width() <= 2; }

  TR_INLINE int32_t pitch(int component) const { return mcus_across() * (component == 0 ? kMcuSide : kBlockSide); }
  // From `planes`. One past the last component, it is the size of all.
  TR_INLINE int32_t plane_start(int component) const {
    return component == 0 ? 0 : (3 + component) * mcus() * kBlockSize;
  }

  // The first of the two rows of pixels that make a row of chroma. Below the image, libjpeg repeats the last row of
  // chroma, not that of pixels.
  TR_INLINE int32_t upper_row(int32_t chroma_row) const { return 2 * lesser(chroma_row, chroma_height() - 1); }
};

struct Plan {
  List<ImageJob> images;
  List<Task> tile_tasks;       // job: an image; y: the first MCU.
  Offset<uint8_t> base_steps;  // A copy of `kBaseSteps`.
  List<uint8_t> lists;         // All of the above.
  int32_t channels;

  TR_INLINE int64_t workspace_bytes() const { return lists.items.bytes + lists.count; }
};

}  // namespace torch_rocal::compress
