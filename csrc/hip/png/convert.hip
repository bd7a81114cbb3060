// Makes the region's pixels of its unfiltered bytes. As in Pillow's `convert`, transparency changes no colour.
#include "common/jpeg/color.h"
#include "hip/png/stages.h"

namespace torch_rocal::png {
namespace {

constexpr int kConvertingThreads = 256;

// The samples of one pixel.
struct StoredPixel {
  const uint8_t* row;
  uint32_t bit, depth;

  TR_DEVICE uint32_t operator[](int channel) const {
    const uint8_t* bytes = row + bit / 8;
    if (depth == 8) return bytes[channel];
    if (depth == 16) return bytes[2 * channel] << 8 | bytes[2 * channel + 1];
    return bytes[0] >> (8 - depth - bit % 8) & ((1 << depth) - 1);
  }
};

// What stretches the levels of a sample of under 8 bits to 255.
TR_DEVICE uint32_t scale_of(const Frame& frame) {
  return frame.depth < 8 && frame.color_type == ColorType::kGray ? 255 / ((1 << frame.depth) - 1) : 1;
}

TR_DEVICE jpeg::Rgb color_of(const Batch& batch, const ImageJob& image, StoredPixel pixel, uint32_t scale, bool clips) {
  const Frame& frame = image.frame;
  const uint32_t shift = frame.depth == 16 ? 8 : 0, first = pixel[0];
  if (frame.color_type == ColorType::kPalette) {
    if (first >= frame.palette_entries) return batch.flag(image), jpeg::Rgb{};
    const uint8_t* entry = batch[frame.palette] + 3 * first;
    return {entry[0], entry[1], entry[2]};
  }
  if (frame.channels() >= 3) return {int32_t(first >> shift), int32_t(pixel[1] >> shift), int32_t(pixel[2] >> shift)};
  const bool is_clipped = clips && frame.color_type == ColorType::kGray;
  const int32_t gray = is_clipped ? lesser(first * scale, 255u) : first * scale >> shift;
  return {gray, gray, gray};
}

__global__ void __launch_bounds__(kConvertingThreads) convert(Batch batch, Offset<Task> tasks, Form form) {
  const Task task = batch[tasks][blockIdx.x];
  const ImageJob image = batch.image(task.job);
  const uint32_t width = image.region.width, end = lesser(task.y + kTilePixels, width * image.region.height);
  const uint32_t pixel_bits = image.frame.pixel_bits(), pitch = image.plane_pitch();
  const uint32_t first_bit = image.region.left * pixel_bits - image.first_chunk() * kChunkBytes * 8;
  const uint32_t scale = scale_of(image.frame);
  uint8_t* const pixels = image.pixels.in(batch.pixels);

  for (uint32_t i = task.y + threadIdx.x; i < end; i += kConvertingThreads) {
    const uint8_t* row = batch[image.plane] + size_t{i / width} * pitch;
    const StoredPixel pixel{row, first_bit + i % width * pixel_bits, image.frame.depth};
    if (form.mode == Colors::kStored) {
      reinterpret_cast<uint16_t*>(pixels)[i] = pixel[0];
      continue;
    }
    if (form.converts()) {
      const jpeg::Rgb color = color_of(batch, image, pixel, scale, form.clips);
      if (form.mode == Colors::kGray) {
        pixels[i] = jpeg::to_gray(color);
      } else {
        reinterpret_cast<uint32_t*>(pixels)[i] =
            jpeg::pack(color, form.mode == Colors::kBgr ? jpeg::Mode::kBgr : jpeg::Mode::kRgb);
      }
      continue;
    }
    for (int32_t channel = 0; channel < form.channels; ++channel) {
      const size_t place = size_t{i} * form.lanes() + channel;
      if (form.sample_bytes == 1) {
        pixels[place] = pixel[channel] * scale;
      } else {
        reinterpret_cast<uint16_t*>(pixels)[place] = pixel[channel] * scale;
      }
    }
  }
}

}  // namespace

void convert_pixels(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(convert, plan.tile_tasks.count, kConvertingThreads, 0, stream, batch, plan.tile_tasks.items, plan.form);
}

}  // namespace torch_rocal::png
