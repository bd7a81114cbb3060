// The entry point of a kernel library.
#include "common/kernels.h"
#include "hip/audio/stages.h"
#include "hip/augment/stages.h"
#include "hip/compress/stages.h"
#include "hip/jpeg/stages.h"
#include "hip/matching/stages.h"
#include "hip/png/stages.h"
#include "hip/resample/stages.h"
#include "hip/yuv/stages.h"

namespace torch_rocal {
namespace {

void augment_images(const augment::Batch& batch, const augment::Round& round, void* handle) {
  const auto stream = static_cast<hipStream_t>(handle);
  augment::summarize(batch, round, stream);
  augment::run_filters(batch, round.tiles[augment::kFilter], round.most_taps, stream);
  augment::run_warps(batch, round.tiles[augment::kWarp], stream);
  augment::run_as_pillow(batch, round.tiles[augment::kPillow], stream);
  augment::run_light(batch, round.tiles[augment::kLight], stream);
  augment::run_plain(batch, round.tiles[augment::kPlain], stream);
}

void decode_jpeg(const jpeg::Plan& plan, uint8_t* workspace, uint8_t* pixels, int32_t* damaged, void* handle) {
  const auto stream = static_cast<hipStream_t>(handle);
  const jpeg::Batch batch{workspace, pixels, damaged, plan.images.items, plan.scans.items};
  check(hipMemsetAsync(plan.indices.items.in(workspace), 0, plan.indices.count, stream));
  jpeg::build_tables(plan, batch, stream);
  jpeg::synchronize_spans(plan, batch, stream);
  jpeg::index_blocks(plan, batch, stream);
  jpeg::sum_dc(plan, batch, stream);
  jpeg::index_refinements(plan, batch, stream);
  jpeg::reconstruct_planes(plan, batch, stream);
  jpeg::convert_pixels(plan, batch, stream);
}

void decode_png(const png::Plan& plan, uint8_t* workspace, uint8_t* pixels, int32_t* damaged, void* handle) {
  const auto stream = static_cast<hipStream_t>(handle);
  const png::Batch batch{workspace, pixels, damaged, plan.images.items};
  png::inflate_streams(plan, batch, stream);
  png::unfilter_rows(plan, batch, stream);
  png::convert_pixels(plan, batch, stream);
}

void resample_images(const resample::Plan& plan, uint8_t* workspace, const void* source, void* output, void* handle) {
  const auto stream = static_cast<hipStream_t>(handle);
  resample::compute_taps(plan, workspace, stream);
  resample::convolve_tiles(plan, workspace, source, output, stream);
}

void compress_jpeg(const compress::Plan& plan, uint8_t* workspace, const uint8_t* source, uint8_t* output,
                   void* handle) {
  const auto stream = static_cast<hipStream_t>(handle);
  compress::quantize_tiles(plan, workspace, source, stream);
  compress::restore_tiles(plan, workspace, source, output, stream);
}

void match_anchors(const matching::Job& job, void* handle) {
  const auto stream = static_cast<hipStream_t>(handle);
  matching::find_best_anchors(job, stream);
  matching::assign_boxes(job, stream);
}

void convert_yuv(const yuv::Job& job, void* handle) { yuv::convert_frames(job, static_cast<hipStream_t>(handle)); }

#ifdef TORCH_ROCAL_EMULATOR
void copy(void* to, const void* from, size_t bytes, void*) { std::memcpy(to, from, bytes); }
void wait_for(void*) {}
void ignore_graph_capture() {}
#else
void copy(void* to, const void* from, size_t bytes, void* handle) {
  check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, static_cast<hipStream_t>(handle)));
}

// A thread that spins would take a core from the readers.
void wait_for(void* handle) {
  hipEvent_t event;
  check(hipEventCreateWithFlags(&event, hipEventBlockingSync | hipEventDisableTiming));
  hipError_t error = hipEventRecord(event, static_cast<hipStream_t>(handle));
  if (error == hipSuccess) error = hipEventSynchronize(event);
  check(hipEventDestroy(event));
  check(error);
}

void ignore_graph_capture() {
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  check(hipThreadExchangeStreamCaptureMode(&mode));
}
#endif

}  // namespace

const Kernels* torch_rocal_kernels() {
  static const Kernels kernels{augment_images, decode_jpeg,   decode_png,          resample_images,   compress_jpeg,
                               match_anchors,  audio::unpack, audio::resample,     audio::make_noise, convert_yuv,
                               copy,           wait_for,      ignore_graph_capture};
  return &kernels;
}

}  // namespace torch_rocal
