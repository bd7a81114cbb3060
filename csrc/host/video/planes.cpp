#include "host/video/planes.h"

#include <cstring>

namespace torch_rocal::video {
namespace {

bool is_yuv(const PixelFormat& format) { return format.components >= 3 && !(format.flags & kIsRgb); }

// The yuvj formats differ from the yuv ones only in range, and the yuva ones in a fourth plane.
bool has_planes_of(const PixelFormat& format, const PixelFormat& planar) {
  const auto is_variant = [&](const char* prefix) {
    return std::strncmp(format.name, prefix, 4) == 0 && std::strcmp(format.name + 4, planar.name + 3) == 0;
  };
  return &format == &planar || is_variant("yuvj") || is_variant("yuva");
}

Tags tags_of(const Picture& picture, const PixelFormat& format, const PixelFormat& planar) {
  // By `AVChromaLocation`: none, left, centre, top left, top, bottom left and bottom.
  constexpr uint8_t kSitings[] = {0x11, 0x10, 0x11, 0x00, 0x01, 0x20, 0x21};
  const size_t siting = size_t(picture.siting) < sizeof(kSitings) ? picture.siting : 0;
  return {uint8_t(is_yuv(format) && picture.matrix != 0 ? picture.matrix : kUnspecified),
          uint8_t(picture.transfer),
          uint8_t(picture.primaries),
          !is_yuv(format) || picture.range == kFullRange || std::strncmp(format.name, "yuvj", 4) == 0,
          (picture.flags & kInterlacedPicture) != 0,
          kSitings[siting],
          uint8_t(planar.chroma_shift_down * 16 + planar.chroma_shift_across),
          uint8_t(is_yuv(planar) ? planar.first.bits : 0)};
}

}  // namespace

Tags PlaneCopier::copy(const Picture& picture, uint8_t* out) {
  const PixelFormat &format = *ff.av_pix_fmt_desc_get(picture.format), &planar = *ff.av_pix_fmt_desc_get(format_);
  const Tags tags = tags_of(picture, format, planar);
  const bool fits = picture.height == planes_.height && picture.width == planes_.width && has_planes_of(format, planar);
  const Picture source = fits ? picture : convert(picture, tags);
  for (int plane = 0; plane < 3; ++plane) {
    const int64_t bytes = (plane == 0 ? planes_.width : planes_.chroma_width) * planes_.sample_bytes;
    for (int64_t y = 0; y < (plane == 0 ? planes_.height : planes_.chroma_height); ++y, out += bytes) {
      std::memcpy(out, source.data[plane] + y * source.linesize[plane], bytes);
    }
  }
  return tags;
}

// Into rows with padding, since swscale may write whole vectors.
Picture PlaneCopier::convert(const Picture& picture, const Tags& tags) {
  constexpr int64_t kVector = 64;
  const std::array form{picture.height, picture.width, picture.format, picture.matrix, picture.range, picture.siting};
  if (!scaler_ || form != scaled_form_) scaler_ = new_scaler(picture, tags), scaled_form_ = form;
  const int64_t pitch = (round_up(planes_.width, kVector) + kVector) * planes_.sample_bytes;
  converted_.resize(3 * pitch * planes_.height + kVector);
  Picture result{};
  uint8_t* start = converted_.data() + -reinterpret_cast<uintptr_t>(converted_.data()) % kVector;
  for (int i = 0; i < 3; ++i) result.data[i] = start + i * pitch * planes_.height, result.linesize[i] = int(pitch);
  checked(ff.sws_scale(scaler_.get(), picture.data, picture.linesize, 0, picture.height, result.data, result.linesize),
          "its pixels cannot be converted");
  return result;
}

// Both sides get the same matrix, range and siting, so that `tags` hold for the result.
Owned<Scaler> PlaneCopier::new_scaler(const Picture& picture, const Tags& tags) const {
  constexpr int kUnity = 1 << 16;
  Owned<Scaler> scaler = own(ff.sws_alloc_context());
  const auto describe = [&](const std::string& side, int64_t height, int64_t width, int format) {
    const auto set = [&](const char* name, int64_t value) {
      checked(ff.av_opt_set_int(scaler.get(), (side + name).c_str(), value, 0), "FFmpeg's scaler cannot be set up");
    };
    const PixelFormat& layout = *ff.av_pix_fmt_desc_get(format);
    set("h", height), set("w", width), set("_format", format), set("_range", tags.is_full);
    // In 256ths of a luma sample.
    set("_v_chr_pos", 128 * (tags.siting / 16) * ((1 << layout.chroma_shift_down) - 1));
    set("_h_chr_pos", 128 * (tags.siting % 16) * ((1 << layout.chroma_shift_across) - 1));
  };
  describe("src", picture.height, picture.width, picture.format);
  describe("dst", planes_.height, planes_.width, format_);
  ff.av_opt_set_int(scaler.get(), "sws_flags", kBilinear | kFullChroma | kAccurate, 0);
  checked(ff.sws_init_context(scaler.get(), nullptr, nullptr), "FFmpeg cannot convert its frames");
  const int* matrix = ff.sws_getCoefficients(tags.matrix);
  ff.sws_setColorspaceDetails(scaler.get(), matrix, tags.is_full, matrix, tags.is_full, 0, kUnity, kUnity);
  return scaler;
}

}  // namespace torch_rocal::video
