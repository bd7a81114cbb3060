// Upsampling and colour conversion on the CPU, a row at a time. The compiler turns the plain loops into vector code.
#include <array>
#include <vector>

#include "common/jpeg/color.h"
#include "host/jpeg/decoder.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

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

#ifdef __AVX2__
constexpr int32_t kRun = 16;

// `from_ycbcr` and `pack` for a run of pixels. Each factor is split into a whole number and a rest that fits 16 bits.
// Red's and blue's rests are halved for the rounding multiplication, and give the same result for all 256 levels.
template <Mode kMode>
TR_INLINE void convert_run(const uint8_t* luma, const uint8_t* blues, const uint8_t* reds, uint8_t* out) {
  const auto load = [](const uint8_t* in) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in)));
  };
  const __m256i y = load(luma), middle = _mm256_set1_epi16(128);
  const __m256i cb = _mm256_sub_epi16(load(blues), middle), cr = _mm256_sub_epi16(load(reds), middle);
  const auto green_rest = [](__m256i both) {
    const __m256i factors = _mm256_unpacklo_epi16(_mm256_set1_epi16(-22554), _mm256_set1_epi16(65536 - 46802));
    return _mm256_srai_epi32(_mm256_add_epi32(_mm256_madd_epi16(both, factors), _mm256_set1_epi32(1 << 15)), 16);
  };
  const __m256i red =
      _mm256_add_epi16(_mm256_add_epi16(y, cr), _mm256_mulhrs_epi16(cr, _mm256_set1_epi16((91881 - 65536) / 2)));
  const __m256i green = _mm256_add_epi16(
      _mm256_sub_epi16(y, cr),
      _mm256_packs_epi32(green_rest(_mm256_unpacklo_epi16(cb, cr)), green_rest(_mm256_unpackhi_epi16(cb, cr))));
  const __m256i blue = _mm256_add_epi16(_mm256_add_epi16(y, _mm256_add_epi16(cb, cb)),
                                        _mm256_mulhrs_epi16(cb, _mm256_set1_epi16((116130 - 2 * 65536) / 2)));

  const __m256i outer = kMode == Mode::kBgr ? _mm256_packus_epi16(blue, red) : _mm256_packus_epi16(red, blue);
  const __m256i inner = _mm256_packus_epi16(green, _mm256_setzero_si256());
  const __m256i fronts = _mm256_unpacklo_epi8(outer, inner), backs = _mm256_unpackhi_epi8(outer, inner);
  const __m256i low = _mm256_unpacklo_epi16(fronts, backs), high = _mm256_unpackhi_epi16(fronts, backs);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_permute2x128_si256(low, high, 0x20));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out) + 1, _mm256_permute2x128_si256(low, high, 0x31));
}
#endif

template <ColorSpace kSpace, Mode kMode>
void convert_row(const Rows& rows, int32_t width, uint8_t* __restrict out) {
  const uint8_t *a = rows[0], *b = rows[1], *c = rows[2], *d = rows[3];
#ifdef __AVX2__
  if (kSpace == ColorSpace::kYCbCr && kMode != Mode::kGray && width >= kRun) {
    for (int32_t next = 0; next < width; next += kRun) {
      const int32_t x = lesser(next, width - kRun);  // The last run may overlap the one before.
      convert_run<kMode>(a + x, b + x, c + x, out + x * pixel_bytes(kMode));
    }
    return;
  }
#endif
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
