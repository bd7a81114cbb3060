// JPEG compression on the CPU. One thread takes one image to its planes, a row at a time, and through each block's
// DCT; the decoder's IDCT and last stage bring it back.
#include "host/compress/planner.h"
#include "host/compress/rows.h"
#include "host/jpeg/block.h"
#include "host/jpeg/decoder.h"

namespace torch_rocal::compress {
namespace {

// The fixed strides are for the compiler, which turns those loops into vector code.
void copy_row(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride, int32_t width) {
  const auto copy = [=](int64_t from_step, int64_t to_step) {
    for (int32_t x = 0; x < width; ++x) to[x * to_step] = from[x * from_step];
  };
  if (to_stride != 1) return copy(from_stride, to_stride);
  if (from_stride == 1) return copy(1, 1);
  if (from_stride == 3) return copy(3, 1);
  if (from_stride == 4) return copy(4, 1);
  copy(from_stride, 1);
}

// One channel of a row, with its last sample repeated up to a whole MCU.
void read_row(const ImageJob& image, const uint8_t* source, int32_t y, int channel, uint8_t* row) {
  const Placement& place = image.source.placement;
  copy_row(source + place.at(lesser(y, image.height - 1), 0) + channel * place.channel_stride, place.strides[kAcross],
           row, 1, image.width);
  std::fill(row + image.width, row + image.pitch(0), row[image.width - 1]);
}

void write_row(const ImageJob& image, const uint8_t* row, int64_t stride, uint8_t* output, int32_t y, int channel) {
  const Placement& place = image.output.placement;
  copy_row(row, stride, output + place.at(y, 0) + channel * place.channel_stride, place.strides[kAcross], image.width);
}

// `rows` holds two rows of each channel, and `luminance` gets two.
void convert_rows(const uint8_t* __restrict rows, int32_t pitch, uint8_t* __restrict luminance, uint8_t* __restrict cb,
                  uint8_t* __restrict cr) {
  const auto pixel = [=](int64_t i) { return Rgb{rows[i], rows[2 * pitch + i], rows[4 * pitch + i]}; };
  for (int32_t i = 0; i < 2 * pitch; ++i) luminance[i] = uint8_t(jpeg::to_gray(pixel(i)));
  for (int32_t x = 0; x < pitch / 2; ++x) {
    const Rgb a = pixel(2 * x), b = pixel(2 * x + 1), c = pixel(pitch + 2 * x), d = pixel(pitch + 2 * x + 1);
    cb[x] = uint8_t(downsample(to_cb(a) + to_cb(b) + to_cb(c) + to_cb(d), x & 1));
    cr[x] = uint8_t(downsample(to_cr(a) + to_cr(b) + to_cr(c) + to_cr(d), x & 1));
  }
}

void make_planes(int channels, const ImageJob& image, const uint8_t* source, uint8_t* planes) {
  const int32_t pitch = image.pitch(0);
  std::vector<uint8_t> rows(2 * channels * pitch);
  for (int32_t row = 0; row < image.mcus_down() * kBlockSide; ++row) {
    uint8_t* luminance = planes + 2 * row * pitch;
    for (int i = 0; i < 2 * channels; ++i) {
      read_row(image, source, image.upper_row(row) + i % 2, i / 2,
               (channels == 1 ? luminance : rows.data()) + i * pitch);
    }
    if (channels != 1) {
      uint8_t* chroma = planes + row * image.pitch(1);
      convert_rows(rows.data(), pitch, luminance, chroma + image.plane_start(1), chroma + image.plane_start(2));
    }
    if (row >= image.chroma_height()) std::memcpy(luminance, luminance + pitch, pitch);
  }
}

void quantize_plane(const uint8_t (&base_steps)[kBlockSide][kBlockSide], int32_t quality, const jpeg::Plane& plane,
                    uint8_t* planes) {
  Quantizer quantizers[kBlockSize];
  for (int i = 0; i < kBlockSize; ++i)
    quantizers[i] = Quantizer::of(base_steps[i / kBlockSide][i % kBlockSide], quality);
  const int32_t pitch = plane.pitch();
  std::vector<jpeg::Block> blocks(ceil_div(plane.component.width, kBlockSide));
  jpeg::Block ones;  // `round` leaves the values dequantised.
  for (int i = 0; i < kBlockSize; ++i) ones[i] = 1;
  for (int32_t top = 0; top < plane.component.height; top += kBlockSide) {
    for (int32_t left = 0; left < plane.component.width; left += kBlockSide) {
      const uint8_t* samples = plane.samples.in(planes) + plane.place(top, left);
      Row rows[kBlockSide];
      TR_UNROLL
      for (int y = 0; y < kBlockSide; ++y) {
        const uint8_t* in = samples + y * pitch;
        rows[y] = Row{in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7]};
      }
      transpose(rows);
      dct_pass<1, kDctRowShift, SignedRow>(rows);
      transpose(rows);
      dct_pass<1, kDctColumnShift, SignedRow>(rows);

      uint32_t values[kBlockSize];
      std::memcpy(values, rows, sizeof(rows));
      values[0] -= kDcOfLevelShift;
      for (int i = 0; i < kBlockSize; ++i) values[i] = quantizers[i].round(values[i]);
      jpeg::Block& block = blocks[left / kBlockSide];
      TR_UNROLL
      for (int i = 0; i < kBlockSize; ++i) block.at(i / kBlockSide, i % kBlockSide) = int16_t(values[i]);
    }
    // What an encoder makes stays in the safe range.
    jpeg::transform_blocks(blocks.data(), int32_t(blocks.size()), ones, plane.samples.in(planes) + plane.place(top, 0),
                           pitch);
  }
}

jpeg::Plane describe_plane(const ImageJob& image, int component) {
  using jpeg::Upsampling;
  const bool chroma = component != 0;
  jpeg::Plane plane{};
  plane.samples = {image.plane_start(component)};
  plane.blocks = {0, 0, image.mcus_down() * (chroma ? 1 : 2), image.pitch(component) / kBlockSide};
  plane.component.height = chroma ? image.chroma_height() : image.height;
  plane.component.width = chroma ? image.chroma_width() : image.width;
  plane.component.stretch_down = plane.component.stretch_across = chroma ? 2 : 1;
  plane.component.upsampling = !chroma                  ? Upsampling::kNone
                               : image.repeats_chroma() ? Upsampling::kRepeat
                                                        : Upsampling::kSmoothBoth;
  return plane;
}

void copy_image(int channels, const ImageJob& image, const uint8_t* source, uint8_t* output) {
  const Placement& place = image.source.placement;
  for (int32_t y = 0; y < image.height; ++y) {
    for (int c = 0; c < channels; ++c) {
      write_row(image, source + place.at(y, 0) + c * place.channel_stride, place.strides[kAcross], output, y, c);
    }
  }
}

}  // namespace

void compress_on_cpu(int channels, const ImageJob& image, const uint8_t* source, uint8_t* output) {
  if (image.quality == kUnchanged) return copy_image(channels, image, source, output);
  const jpeg::Mode mode = channels == 1 ? jpeg::Mode::kGray : jpeg::Mode::kRgb;
  jpeg::ImageJob decoded{};
  decoded.region = {0, 0, image.height, round_up(image.width, jpeg::kQuad)};
  decoded.component_count = uint8_t(channels);
  decoded.color_space = channels == 1 ? jpeg::ColorSpace::kGray : jpeg::ColorSpace::kYCbCr;
  const int64_t pixel_bytes = jpeg::pixel_bytes(mode), row_bytes = decoded.region.width * pixel_bytes;

  thread_local Buffer scratch;
  scratch.add<uint8_t>(image.plane_start(channels));
  decoded.pixels = scratch.add<uint8_t>(image.height * row_bytes);
  make_planes(channels, image, source, scratch.data());
  for (int c = 0; c < channels; ++c) {
    decoded.planes[c] = describe_plane(image, c);
    quantize_plane(kBaseSteps[c != 0], image.quality, decoded.planes[c], scratch.data());
  }
  jpeg::convert_on_cpu(decoded, scratch.data(), mode, scratch.data());
  for (int32_t y = 0; y < image.height; ++y) {
    const uint8_t* row = decoded.pixels.in(scratch.data()) + y * row_bytes;
    for (int c = 0; c < channels; ++c) write_row(image, row + c, pixel_bytes, output, y, c);
  }
  scratch.reset();
}

}  // namespace torch_rocal::compress
