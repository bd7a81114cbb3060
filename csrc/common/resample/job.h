// The plan for resampling a batch. Its offsets count from the start of the workspace: the taps and weights, then the
// plan's lists.
#pragma once

#include "common/resample/taps.h"

namespace torch_rocal::resample {

constexpr int32_t kTileSide = 32;       // Of the output square that one thread block makes.
constexpr int32_t kTapsPerBlock = 256;  // Outputs whose weights one thread block computes.
constexpr int kMaxChannels = 3;         // A plan has one or three; other images go a channel at a time.
constexpr int kLevels = 256;

struct AxisJob {
  Axis axis;
  int32_t max_taps;
  Offset<Taps> taps;
  Offset<uint32_t> weights;  // Tap after tap, each with a weight for every output; of type `Arithmetic::Sum`.
};

struct ImageJob {
  AxisJob axes[2];
  Placement source;  // Of the input window, whose first pixel it names, and which it runs through forward.
  Placement output;
  // Rounding between the passes makes their order matter.
  int32_t first_axis;
  // Each source pixel is one aligned word.
  bool packed;
};

struct Plan {
  List<ImageJob> images;
  List<Task> tap_tasks;   // job: an image; x: an axis; y: the first output.
  List<Task> tile_tasks;  // job: an image; x, y: the tile's top and left.
  // For 8-bit sources: what each level of each channel becomes, as the bits of an output sample.
  Offset<uint32_t> levels;
  List<uint8_t> lists;  // All of the above.
  // If all outputs have one size, these say how many tiles each has, and `tile_tasks` has only a count. Else zero.
  uint32_t tiles_down, tiles_across;
  float fill[kMaxChannels];
  Filter filter;
  Padding padding;
  int32_t channels;
  int32_t output_bytes;  // Of one sample.
  bool floating;         // The source's samples are `float`, not `uint8_t`.

  TR_INLINE int64_t workspace_bytes() const { return lists.items.bytes + lists.count; }
};

}  // namespace torch_rocal::resample
