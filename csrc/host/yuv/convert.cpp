#include "host/yuv/convert.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "host/errors.h"

namespace torch_rocal::yuv {
namespace {

using One = std::integral_constant<int64_t, 1>;  // A step that lets a loop run in vectors.

// Chroma rows of one luma row, at the luma's width.
class Stretcher {
 public:
  explicit Stretcher(const Frame& frame) : frame_(frame), blended_(frame.chroma_width + 2) {
    const Rect& region = frame.region;
    const float origin = frame.colours.origin_across;
    const auto tap = [&](int32_t x) { return tap_of(x, frame.width, frame.chroma_width, origin); };
    const bool is_usual = frame.width == 2 * frame.chroma_width && (origin == 0.25f || origin == 0.5f);
    for (int32_t x = region.left; x < region.right() && !is_usual; ++x) taps_.push_back(tap(x));
    first_ = greater(tap(region.left).low - 1, 0);
    end_ = lesser(tap(region.right() - 1).high + 2, frame.chroma_width);
  }

  // Fills the region's columns of `row`, which is as wide as the frame.
  template <class Sample>
  void stretch(const Sample* plane, int32_t y, float* __restrict row) {
    const Tap down = tap_down(frame_, y);
    const int32_t width = frame_.chroma_width, left = frame_.region.left, last = frame_.region.right() - 1;
    float* __restrict blended = blended_.data() + 1;
    const auto blend = [&, spare = frame_.spare_bits](auto step) {
      const Sample *upper = plane + down.low * width * step, *lower = plane + down.high * width * step;
      for (int64_t i = first_, end = end_; i < end; ++i) {
        blended[i] = mix(upper[i * step] >> spare, lower[i * step] >> spare, down.share);
      }
    };
    frame_.chroma_step == 1 ? blend(One{}) : blend(frame_.chroma_step);
    row += left;
    for (const Tap& tap : taps_) *row++ = mix(blended[tap.low], blended[tap.high], tap.share);
    if (!taps_.empty()) return;
    // The usual doubling, of chroma that is sited left or centred, has the same two shares all along, so it runs in
    // vectors.
    row -= left;
    blended[-1] = blended[0], blended[width] = blended[width - 1];
    if (frame_.colours.origin_across == 0.25f) {
      for (int64_t i = left / 2; i <= last / 2; ++i) {
        row[2 * i] = blended[i];
        row[2 * i + 1] = mix(blended[i], blended[i + 1], 0.5f);
      }
    } else {
      for (int64_t i = left / 2; i <= last / 2; ++i) {
        row[2 * i] = mix(blended[i - 1], blended[i], 0.75f);
        row[2 * i + 1] = mix(blended[i], blended[i + 1], 0.25f);
      }
    }
  }

 private:
  const Frame& frame_;
  std::vector<float> blended_;
  std::vector<Tap> taps_;
  int32_t first_, end_;
};

template <class Sample, class Store>
void convert_row(const Frame& frame, const Sample* luma, const float* u, const float* v, Store store) {
  float matrix[3][4];
  std::memcpy(matrix, frame.colours.matrix, sizeof(matrix));
  const int64_t left = frame.region.left, count = frame.region.width;
  const int32_t spare = frame.spare_bits;
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) store(i, to_rgb(matrix, luma[left + i] >> spare, u[left + i], v[left + i]));
}

// Apart from the stores, so that this long loop is compiled only a few times.
template <bool kIsHlg, class Sample>
__attribute__((noinline)) void tone_map_row(const Frame& frame, const Sample* luma, const float* u, const float* v,
                                            jpeg::Rgb* out) {
  const Colours colours = frame.colours;
  const int64_t left = frame.region.left, count = frame.region.width;
  const int32_t spare = frame.spare_bits;
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    out[i] = hdr_to_rgb<kIsHlg>(colours, luma[left + i] >> spare, u[left + i], v[left + i]);
  }
}

template <class Sample>
void convert_rows(const Job& job, const Frame& frame, int32_t first, int32_t end) {
  const Sample* luma = reinterpret_cast<const Sample*>(frame.planes);
  const Sample* blue = luma + frame.luma_samples();
  const int64_t across = frame.output.strides[kAcross], plane = frame.output.channel_stride;
  std::vector<float> u(frame.width), v(frame.width);
  std::vector<jpeg::Rgb> mapped(frame.colours.is_hdr() ? frame.region.width : 0);
  Stretcher stretcher(frame);
  for (int32_t y = frame.region.top + first; y < frame.region.top + end; ++y) {
    stretcher.stretch(blue, y, u.data());
    stretcher.stretch(blue + frame.from_u_to_v(), y, v.data());
    uint8_t* out = job.output + frame.output.at(y, frame.region.left);
    const Sample* row = luma + y * frame.width;
    if (frame.colours.transfer == kPq) tone_map_row<false>(frame, row, u.data(), v.data(), mapped.data());
    if (frame.colours.transfer == kHlg) tone_map_row<true>(frame, row, u.data(), v.data(), mapped.data());
    const auto convert = [&](auto store) {
      if (mapped.empty()) return convert_row(frame, row, u.data(), v.data(), store);
      for (int64_t i = 0; i < frame.region.width; ++i) store(i, mapped[i]);
    };
    const auto in_colour = [&](auto step, auto channel) {
      convert([=](int64_t i, jpeg::Rgb pixel) {
        out[i * step] = uint8_t(pixel.red);
        out[i * step + channel] = uint8_t(pixel.green);
        out[i * step + 2 * channel] = uint8_t(pixel.blue);
      });
    };
    const auto in_words = [&](auto step) {
      convert([=](int64_t i, jpeg::Rgb pixel) {
        reinterpret_cast<uint32_t*>(out)[i * step] = jpeg::pack(pixel, jpeg::Mode::kRgb);
      });
    };
    if (job.channels == 4) {
      across == 4 ? in_words(One{}) : in_words(across / 4);
    } else if (job.channels == 1) {
      convert([=](int64_t i, jpeg::Rgb pixel) { out[i * across] = uint8_t(jpeg::to_gray(pixel)); });
    } else if (across == 1) {
      in_colour(One{}, plane);
    } else {
      in_colour(across, plane);
    }
  }
}

}  // namespace

Frame plan_frame(const Stored& stored, const Colours& colours, const Region& region, Bytes buffer, const Images& output,
                 int64_t index, int channels) {
  check_size(index, stored.height, stored.width);
  require((stored.sample_bytes == 1 || stored.sample_bytes == 2) && stored.chroma_height >= 1 &&
              stored.chroma_height <= stored.height && stored.chroma_width >= 1 && stored.chroma_width <= stored.width,
          "a frame must have samples of one or two bytes, and chroma no larger than its luma");
  require((stored.chroma_step == 1 || stored.chroma_step == 2) && stored.spare_bits >= 0 && stored.spare_bits < 8,
          "a frame must have a chroma step of 1 or 2, and under 8 spare bits");
  const int64_t samples = stored.height * stored.width + 2 * stored.chroma_height * stored.chroma_width;
  require(stored.source >= 0 && stored.source % stored.sample_bytes == 0 &&
              stored.source <= int64_t(buffer.size) - samples * stored.sample_bytes,
          "a frame must lie in its buffer, at a multiple of its samples' size");
  const auto is_modest = [](float entry) { return std::abs(entry) <= 4096; };  // So that a level fits an int.
  float entries[sizeof(Colours) / sizeof(float)];
  std::memcpy(entries, &colours, sizeof(entries));
  require(std::all_of(std::begin(entries), std::end(entries), is_modest), "colours must have no entry beyond 4096");
  const bool transposes = stored.turn & kTranspose;
  const Size shown = transposes ? Size{stored.width, stored.height} : Size{stored.height, stored.width};
  require(output.sizes[index] == shown, "the output must have each frame's size");
  require(region.top >= 0 && region.height >= 1 && region.height <= shown.height - region.top && region.left >= 0 &&
              region.width >= 1 && region.width <= shown.width - region.left,
          "a region must lie in its frame");
  Rect box{int32_t(region.top), int32_t(region.left), int32_t(region.height), int32_t(region.width)};
  Placement place = output.placements[index];
  require(is_inside(place, box, channels, output.extent), "a region must lie in the output");
  const bool has_words = place.channel_stride == 1 && (place.offset | place.strides[0] | place.strides[1]) % 4 == 0;
  require(channels != 4 || has_words, "each pixel of four channels must be one word");
  if (stored.turn & kFlipDown) {
    place.offset = place.at(int32_t(shown.height - 1), 0);
    place.strides[kDown] *= -1;
    box.top = int32_t(shown.height) - box.bottom();
  }
  if (stored.turn & kFlipAcross) {
    place.offset = place.at(0, int32_t(shown.width - 1));
    place.strides[kAcross] *= -1;
    box.left = int32_t(shown.width) - box.right();
  }
  if (transposes) {
    std::swap(place.strides[kDown], place.strides[kAcross]);
    box = {box.left, box.top, box.width, box.height};
  }
  return {buffer.data + stored.source,
          int32_t(stored.sample_bytes),
          int32_t(stored.spare_bits),
          int32_t(stored.chroma_step),
          int32_t(stored.height),
          int32_t(stored.width),
          int32_t(stored.chroma_height),
          int32_t(stored.chroma_width),
          colours,
          box,
          place};
}

void convert_on_cpu(const Job& job, const Frame& frame, int32_t first, int32_t end) {
  (frame.sample_bytes == 1 ? convert_rows<uint8_t> : convert_rows<uint16_t>)(job, frame, first, end);
}

}  // namespace torch_rocal::yuv
