// One thread block takes a run of a region's pixels, and each thread one pixel at a time. Neighbours read the same
// chroma, which the cache serves. A launch with no HDR frame takes a kernel without the registers of tone mapping.
#include "hip/yuv/stages.h"

namespace torch_rocal::yuv {
namespace {

constexpr int kThreads = 256;

template <class Sample, bool kHasHdr>
TR_DEVICE jpeg::Rgb pixel_at(const Frame& frame, int32_t y, int32_t x) {
  const Sample* luma = reinterpret_cast<const Sample*>(frame.planes);
  const Colours& colours = frame.colours;
  const Tap down = tap_down(frame, y);
  const Tap across = tap_of(x, frame.width, frame.chroma_width, colours.origin_across);
  const auto chroma = [&](const Sample* plane) {
    const auto at = [&](int32_t row, int32_t column) {
      return float(plane[(row * frame.chroma_width + column) * frame.chroma_step] >> frame.spare_bits);
    };
    return mix(mix(at(down.low, across.low), at(down.high, across.low), down.share),
               mix(at(down.low, across.high), at(down.high, across.high), down.share), across.share);
  };
  const Sample* blue = luma + frame.luma_samples();
  const float own = luma[y * frame.width + x] >> frame.spare_bits;
  const float u = chroma(blue), v = chroma(blue + frame.from_u_to_v());
  if (kHasHdr && colours.transfer == kPq) return hdr_to_rgb<false>(colours, own, u, v);
  if (kHasHdr && colours.transfer == kHlg) return hdr_to_rgb<true>(colours, own, u, v);
  return to_rgb(colours.matrix, own, u, v);
}

template <bool kHasHdr>
__global__ void __launch_bounds__(kThreads) convert_kernel(Job job) {
  const Task task = job.tasks[blockIdx.x];
  const Frame& frame = job.frames[task.job];
  const Rect region = frame.region;
  const uint32_t end = lesser(task.y + kBlockPixels, uint32_t(region.height * region.width));
  for (uint32_t i = task.y + threadIdx.x; i < end; i += kThreads) {
    const int32_t y = region.top + i / region.width, x = region.left + i % region.width;
    const jpeg::Rgb pixel =
        frame.sample_bytes == 1 ? pixel_at<uint8_t, kHasHdr>(frame, y, x) : pixel_at<uint16_t, kHasHdr>(frame, y, x);
    uint8_t* out = job.output + frame.output.at(y, x);
    if (job.channels == 4) {
      *reinterpret_cast<uint32_t*>(out) = jpeg::pack(pixel, jpeg::Mode::kRgb);
    } else if (job.channels == 1) {
      out[0] = uint8_t(jpeg::to_gray(pixel));
    } else {
      out[0] = uint8_t(pixel.red);
      out[frame.output.channel_stride] = uint8_t(pixel.green);
      out[2 * frame.output.channel_stride] = uint8_t(pixel.blue);
    }
  }
}

}  // namespace

void convert_frames(const Job& job, hipStream_t stream) {
  launch(job.has_hdr ? convert_kernel<true> : convert_kernel<false>, job.task_count, kThreads, 0, stream, job);
}

}  // namespace torch_rocal::yuv
