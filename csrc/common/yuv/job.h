// From a video frame's planes to 8-bit pixels: chroma is stretched bilinearly to the luma's size, a matrix gives the
// colours, and those of HDR are tone-mapped.
#pragma once

#include "common/jpeg/color.h"
#include "common/placement.h"
#include "common/yuv/tone.h"

namespace torch_rocal::yuv {

constexpr uint32_t kBlockPixels = 2048;  // What one thread block converts.

// What a frame's samples mean. Python fills it in, as a row of float32.
struct Colours {
  float matrix[3][4];  // Each channel, from 0 to 255, is a row times (Y, U, V, 1).
  // How far the first chroma sample lies from the picture's top and left edges, in chroma samples.
  float origin_down, origin_across;
  float is_interlaced;
  float transfer;  // Only `kPq` and `kHlg` use what follows.
  float gamut[3][3], luminance[3];

  TR_INLINE bool is_hdr() const { return transfer == kPq || transfer == kHlg; }
};

// Its planes follow each other, with no padding.
struct Frame {
  const uint8_t* planes;
  int32_t sample_bytes, spare_bits;  // Those lie below each sample's value, as in P010.
  int32_t chroma_step;               // It is 2 if U and V alternate in one plane, as in NV12.
  int32_t height, width, chroma_height, chroma_width;
  Colours colours;
  Rect region;
  Placement output;  // Of the stored picture, so a rotation is only in its strides.

  TR_INLINE int64_t luma_samples() const { return int64_t(height) * width; }
  TR_INLINE int64_t from_u_to_v() const { return chroma_step == 2 ? 1 : int64_t(chroma_height) * chroma_width; }
};

struct Job {
  const Frame* frames;
  const Task* tasks;  // y: the first of its pixels, counted along the region's rows.
  int64_t task_count;
  uint8_t* output;
  int32_t channels;  // With four, a pixel is one aligned word, whose last byte is spare.
  bool has_hdr;
};

// The two chroma samples around a luma sample, along one axis.
struct Tap {
  int32_t low, high;
  float share;  // Of `high`.
};

TR_INLINE Tap tap_of(int32_t at, int32_t luma, int32_t chroma, float origin) {
  const float place = greater((float(at) + 0.5f) * (float(chroma) / float(luma)) - origin, 0.0f);
  const int32_t low = lesser(int32_t(place), chroma - 1);
  return {low, lesser(low + 1, chroma - 1), place - float(low)};
}

// The rows of an interlaced frame's chroma belong to its two fields in turn (H.262, 6.1.1.8).
TR_INLINE Tap tap_down(const Frame& frame, int32_t y) {
  const int32_t luma = frame.height, chroma = frame.chroma_height, field = y & 1;
  const float origin = frame.colours.origin_down;
  if (frame.colours.is_interlaced == 0 || chroma == 1 || chroma == luma) return tap_of(y, luma, chroma, origin);
  const float own_origin = (origin + float(2 * field + 1) * 0.25f) * 0.5f;
  const Tap tap = tap_of(y / 2, (luma + 1 - field) / 2, (chroma + 1 - field) / 2, own_origin);
  return {2 * tap.low + field, 2 * tap.high + field, tap.share};
}

TR_INLINE float mix(float low, float high, float share) { return low + (high - low) * share; }

TR_INLINE int32_t level(const float (&row)[4], float y, float u, float v) {
  return clamp(int32_t(row[0] * y + row[1] * u + row[2] * v + (row[3] + 0.5f)), 0, 255);
}

TR_INLINE jpeg::Rgb to_rgb(const float (&matrix)[3][4], float y, float u, float v) {
  return {level(matrix[0], y, u, v), level(matrix[1], y, u, v), level(matrix[2], y, u, v)};
}

TR_INLINE float signal(const float (&row)[4], float y, float u, float v) {
  return clamp((row[0] * y + row[1] * u + row[2] * v + row[3]) * (1.0f / 255), 0.0f, 1.0f);
}

TR_INLINE int32_t level(float signal) { return int32_t(lesser(signal, 1.0f) * 255 + 0.5f); }

template <bool kIsHlg>
TR_INLINE jpeg::Rgb hdr_to_rgb(const Colours& colours, float y, float u, float v) {
  const auto& rows = colours.matrix;
  const Triple hdr{signal(rows[0], y, u, v), signal(rows[1], y, u, v), signal(rows[2], y, u, v)};
  const Triple sdr = tone_map<kIsHlg>(hdr, colours.gamut, colours.luminance);
  return {level(sdr.red), level(sdr.green), level(sdr.blue)};
}

}  // namespace torch_rocal::yuv
