// What a kernel library (for a GPU, or the emulator) offers to the host library. Each call only queues work.
#pragma once

#include "common/audio/job.h"
#include "common/augment/job.h"
#include "common/compress/job.h"
#include "common/jpeg/job.h"
#include "common/matching/job.h"
#include "common/png/job.h"
#include "common/resample/job.h"
#include "common/yuv/job.h"

namespace torch_rocal {

struct Kernels {
  void (*augment)(const augment::Batch& batch, const augment::Round& round, void* stream);
  // These two set `damaged[i]`, which must be zero, for each sample whose pixels may differ from Pillow's.
  void (*decode_jpeg)(const jpeg::Plan& plan, uint8_t* workspace, uint8_t* pixels, int32_t* damaged, void* stream);
  void (*decode_png)(const png::Plan& plan, uint8_t* workspace, uint8_t* pixels, int32_t* damaged, void* stream);
  void (*resample)(const resample::Plan& plan, uint8_t* workspace, const void* source, void* output, void* stream);
  void (*compress_jpeg)(const compress::Plan& plan, uint8_t* workspace, const uint8_t* source, uint8_t* output,
                        void* stream);
  void (*match_anchors)(const matching::Job& job, void* stream);
  void (*unpack_sounds)(const audio::Unpacking& job, void* stream);
  void (*resample_sounds)(const audio::Resampling& job, void* stream);
  void (*noise_for_sounds)(const audio::Noise& job, void* stream);
  void (*convert_yuv)(const yuv::Job& job, void* stream);
  // Between the host and the device, in either direction.
  void (*copy)(void* to, const void* from, size_t bytes, void* stream);
  // Unlike the others, it sleeps until the stream's work is done.
  void (*wait)(void* stream);
  // Lets this thread allocate and wait while another captures a graph.
  void (*ignore_graph_capture)();
};

TR_EXPORT const Kernels* torch_rocal_kernels();

}  // namespace torch_rocal
