// The conversion of video frames: its planner and its CPU back end.
#pragma once

#include "common/yuv/job.h"
#include "host/bytes.h"
#include "host/images.h"

namespace torch_rocal::yuv {

// How a stored picture becomes the shown one: it is transposed first, and then flipped.
enum Turn : int64_t { kTranspose = 1, kFlipAcross = 2, kFlipDown = 4 };

// A frame as the operator is told of it.
struct Stored {
  int64_t buffer, source;  // Which one has it, and from which byte on.
  int64_t sample_bytes, height, width, chroma_height, chroma_width, turn, chroma_step, spare_bits;
};

struct Region {
  int64_t top, left, height, width;
};

// `region` and `output` are of the shown picture. Throws unless all that the frame touches lies in the buffers.
Frame plan_frame(const Stored& stored, const Colours& colours, const Region& region, Bytes buffer, const Images& output,
                 int64_t index, int channels);

// Of the region's rows, those from `first` up to `end`.
void convert_on_cpu(const Job& job, const Frame& frame, int32_t first, int32_t end);

}  // namespace torch_rocal::yuv
