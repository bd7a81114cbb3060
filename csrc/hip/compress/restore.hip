// Upsamples the planes and converts them to pixels, or copies an image that is to stay unchanged. A thread takes some
// of the strips of one column of the tile.
#include "hip/compress/strips.h"

namespace torch_rocal::compress {
namespace {

constexpr int kThreads = 2 * kTileColumns;
constexpr int kRowStep = kThreads / kTileColumns * 2;
constexpr int kStripChroma = kBlockSide / 2;

// A strip's samples of one row of chroma, and one more to each side.
struct Halves {
  int32_t values[kStripChroma + 2];

  // `room` counts the samples to the right of the first, past which the last repeats.
  TR_DEVICE static Halves load(const uint8_t* at, bool at_left_edge, int32_t room) {
    const uint32_t word = *reinterpret_cast<const uint32_t*>(at);
    Halves halves;
    halves.values[0] = at[at_left_edge ? 0 : -1];
    TR_UNROLL
    for (int i = 0; i < kStripChroma; ++i) halves.values[1 + i] = byte_of(word, lesser(i, room));
    halves.values[kStripChroma + 1] = at[lesser(kStripChroma, room)];
    return halves;
  }
};

template <bool kSmooth>
TR_DEVICE void upsample(const ImageJob& image, const uint8_t* planes, int component, int32_t top, int32_t left,
                        Strip<3>& strip) {
  const int32_t row = top / 2, first = left / 2;
  const auto load = [&](int32_t y) {
    const uint8_t* at = planes + (image.plane_start(component) + y * image.pitch(component) + first);
    return Halves::load(at, first == 0, image.chroma_width() - 1 - first);
  };
  const Halves near = load(row);
  TR_UNROLL
  for (int y = 0; y < 2; ++y) {
    const Halves far = load(y == 0 ? greater(row - 1, 0) : lesser(row + 1, image.chroma_height() - 1));
    const auto blend = [&](int i) { return jpeg::blend(near.values[i], far.values[i]); };
    TR_UNROLL
    for (int x = 0; x < kBlockSide; ++x) {
      strip.samples[y][x][component] =
          kSmooth ? jpeg::smooth_twice(blend(1 + x / 2), blend(x / 2 + x % 2 * 2), x % 2) : near.values[1 + x / 2];
    }
  }
}

template <int kChannels, bool kSmooth>
TR_DEVICE void restore_strip(const ImageJob& image, const uint8_t* planes, int32_t top, int32_t left,
                             Strip<kChannels>& strip) {
  TR_UNROLL
  for (int y = 0; y < 2; ++y) {
    const Octet luminance = Octet::load(planes + ((top + y) * image.pitch(0) + left));
    TR_UNROLL
    for (int x = 0; x < kBlockSide; ++x) strip.samples[y][x][0] = luminance[x];
  }
  if constexpr (kChannels == 3) {
    upsample<kSmooth>(image, planes, 1, top, left, strip);
    upsample<kSmooth>(image, planes, 2, top, left, strip);
    TR_UNROLL
    for (int i = 0; i < 2 * kBlockSide; ++i) {
      int32_t* samples = strip.samples[i / kBlockSide][i % kBlockSide];
      const Rgb pixel = jpeg::from_ycbcr(samples[0], samples[1], samples[2]);
      samples[0] = pixel.red;
      samples[1] = pixel.green;
      samples[2] = pixel.blue;
    }
  }
}

template <int kChannels>
__global__ void __launch_bounds__(kThreads)
    restore_kernel(Plan plan, const uint8_t* workspace, const uint8_t* source, uint8_t* output) {
  const Task task = plan.tile_tasks.items.in(workspace)[blockIdx.x];
  const ImageJob image = plan.images.items.in(workspace)[task.job];
  const uint8_t* planes = image.planes.in(workspace);
  const Column column = Column::of(image, task);
  const int32_t left = column.left(), bottom = lesser((column.mcu_y + 1) * kMcuSide, image.height);
  if (left >= image.width) return;

  // A loop for each way, since one that holds all three spills registers on AMD.
  const auto write_strips = [&](auto make) {
    TR_NO_UNROLL
    for (int32_t top = column.mcu_y * kMcuSide + threadIdx.x / kTileColumns * 2; top < bottom; top += kRowStep) {
      Strip<kChannels> strip;
      make(top, strip);
      strip.store(image, output, top, left);
    }
  };
  if (image.quality == kUnchanged) {
    write_strips([&](int32_t top, auto& strip) { strip.load(image, source, top, left); });
  } else if (kChannels == 1 || image.repeats_chroma()) {
    write_strips([&](int32_t top, auto& strip) { restore_strip<kChannels, false>(image, planes, top, left, strip); });
  } else {
    write_strips([&](int32_t top, auto& strip) { restore_strip<kChannels, true>(image, planes, top, left, strip); });
  }
}

}  // namespace

void restore_tiles(const Plan& plan, const uint8_t* workspace, const uint8_t* source, uint8_t* output,
                   hipStream_t stream) {
  const auto kernel = plan.channels == 1 ? restore_kernel<1> : restore_kernel<3>;
  launch(kernel, plan.tile_tasks.count, kThreads, 0, stream, plan, workspace, source, output);
}

}  // namespace torch_rocal::compress
