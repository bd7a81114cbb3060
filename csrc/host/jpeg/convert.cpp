// Upsampling and colour conversion on the CPU, a row at a time, in loops that the compiler turns into vector code.
#include <array>
#include <vector>

#include "common/jpeg/color.h"
#include "host/jpeg/decoder.h"

namespace torch_rocal::jpeg {
namespace {

// Gives the rows of one plane at the image's size.
class Upsampler {
 public:
  Upsampler(const Plane& plane, const uint8_t* workspace, const Rect& region)
      : plane_(plane), samples_(plane.samples.in(workspace)), left_(region.left), width_(region.width) {
    if (plane.component.upsampling == Upsampling::kNone) return;
    row_.resize(width_);
    blends_.resize(width_ / 2 + 2);
  }

  const uint8_t* row(int32_t y) {
    const Component& component = plane_.component;
    const int32_t width = width_;
    uint8_t* __restrict out = row_.data();
    switch (component.upsampling) {
      case Upsampling::kNone:
        return at(y, left_);
      case Upsampling::kSmoothAcross: {
        const int16_t* in = gather(y, y, [](int32_t near, int32_t) { return near; });
        for (int32_t i = 0; i < width / 2; ++i) {
          out[2 * i] = uint8_t(smooth_once(in[i + 1], in[i], 0));
          out[2 * i + 1] = uint8_t(smooth_once(in[i + 1], in[i + 2], 1));
        }
        break;
      }
      case Upsampling::kSmoothBoth: {
        const int16_t* in = gather(y >> 1, far_row(component, y), [](int32_t a, int32_t b) { return blend(a, b); });
        for (int32_t i = 0; i < width / 2; ++i) {
          out[2 * i] = uint8_t(smooth_twice(in[i + 1], in[i], 0));
          out[2 * i + 1] = uint8_t(smooth_twice(in[i + 1], in[i + 2], 1));
        }
        break;
      }
      case Upsampling::kSmoothDown: {
        const uint8_t *near = at(y >> 1, left_), *far = at(far_row(component, y), left_);
        for (int32_t x = 0; x < width; ++x) out[x] = uint8_t(smooth_once(near[x], far[x], y & 1));
        break;
      }
      case Upsampling::kRepeat:
        for (int32_t x = 0; x < width; ++x) {
          out[x] = *at(y / component.stretch_down, lesser((left_ + x) / component.stretch_across, component.width - 1));
        }
    }
    return out;
  }

 private:
  const uint8_t* at(int32_t y, int32_t x) const { return samples_ + plane_.place(y, x); }

  // Combines two half-width rows under the region, with one more sample to each side.
  template <class Combine>
  const int16_t* gather(int32_t near_row, int32_t far_row, Combine combine) {
    const int32_t first = left_ / 2, count = int32_t(blends_.size()) - 1;
    const int32_t inside = lesser(count, plane_.component.width - first), before = first == 0 ? 0 : -1;
    const uint8_t *near = at(near_row, first), *far = at(far_row, first);
    int16_t* __restrict out = blends_.data();
    out[0] = int16_t(combine(near[before], far[before]));
    for (int32_t i = 0; i < inside; ++i) out[i + 1] = int16_t(combine(near[i], far[i]));
    for (int32_t i = inside; i < count; ++i) out[i + 1] = out[inside];
    return out;
  }

  const Plane& plane_;
  const uint8_t* const samples_;
  const int32_t left_, width_;
  std::vector<uint8_t> row_;
  std::vector<int16_t> blends_;
};

using Rows = const uint8_t* [kMaxComponents];

template <ColorSpace kSpace, Mode kMode>
void convert_row(const Rows& rows, int32_t width, uint8_t* __restrict out) {
  const uint8_t *a = rows[0], *b = rows[1], *c = rows[2], *d = rows[3];
  for (int32_t x = 0; x < width; ++x) {
    const Rgb pixel = to_rgb(kSpace, a[x], b[x], c[x], d[x]);
    if constexpr (kMode == Mode::kGray) {
      out[x] = uint8_t(to_gray(pixel));
    } else {
      reinterpret_cast<uint32_t*>(out)[x] = pack(pixel, kMode);
    }
  }
}

template <ColorSpace kSpace>
constexpr std::array kForEachMode{convert_row<kSpace, Mode::kRgb>, convert_row<kSpace, Mode::kBgr>,
                                  convert_row<kSpace, Mode::kGray>};

constexpr std::array kConverters{kForEachMode<ColorSpace::kGray>, kForEachMode<ColorSpace::kYCbCr>,
                                 kForEachMode<ColorSpace::kRgb>, kForEachMode<ColorSpace::kCmyk>,
                                 kForEachMode<ColorSpace::kYcck>};

}  // namespace

void convert_on_cpu(const ImageJob& image, const uint8_t* workspace, Mode mode, uint8_t* pixels) {
  const Rect& region = image.region;
  const auto convert = kConverters[int(image.color_space)][int(mode)];
  std::vector<Upsampler> planes;
  for (int c = 0; c < image.component_count; ++c) planes.emplace_back(image.planes[c], workspace, region);
  uint8_t* out = image.pixels.in(pixels);
  for (int32_t y = region.top; y < region.bottom(); ++y, out += region.width * pixel_bytes(mode)) {
    Rows rows;
    for (int c = 0; c < kMaxComponents; ++c) rows[c] = c < image.component_count ? planes[c].row(y) : rows[0];
    convert(rows, region.width, out);
  }
}

}  // namespace torch_rocal::jpeg
