// From a video frame's planes to 8-bit pixels: chroma is stretched bilinearly to the luma's size, with the middles of
// both aligned, and a matrix then gives the colours.
#pragma once

#include "common/jpeg/color.h"
#include "common/placement.h"

namespace torch_rocal::yuv {

constexpr uint32_t kBlockPixels = 2048;  // What one thread block converts.

// Its three planes follow each other, with no padding.
struct Frame {
  int64_t source;  // In bytes.
  int32_t sample_bytes;
  int32_t height, width, chroma_height, chroma_width;
  float matrix[3][4];  // Each channel is a row times (Y, U, V, 1).
  Rect region;
  Placement output;  // Of the stored picture, so a rotation is only in its strides.

  TR_INLINE int64_t luma_samples() const { return int64_t(height) * width; }
  TR_INLINE int64_t chroma_samples() const { return int64_t(chroma_height) * chroma_width; }
};

struct Job {
  const Frame* frames;
  const Task* tasks;  // y: the first of its pixels, counted along the region's rows.
  int64_t task_count;
  const uint8_t* planes;
  uint8_t* output;
  int32_t channels;  // With four, a pixel is one aligned word, whose last byte is spare.
};

// The two chroma samples around a luma sample, along one axis.
struct Tap {
  int32_t low, high;
  float share;  // Of `high`.
};

TR_INLINE Tap tap_of(int32_t at, int32_t luma, int32_t chroma) {
  const float place = greater((float(at) + 0.5f) * (float(chroma) / float(luma)) - 0.5f, 0.0f);
  const int32_t low = lesser(int32_t(place), chroma - 1);
  return {low, lesser(low + 1, chroma - 1), place - float(low)};
}

TR_INLINE float mix(float low, float high, float share) { return low + (high - low) * share; }

TR_INLINE int32_t level(const float (&row)[4], float y, float u, float v) {
  return clamp(int32_t(row[0] * y + row[1] * u + row[2] * v + (row[3] + 0.5f)), 0, 255);
}

TR_INLINE jpeg::Rgb to_rgb(const float (&matrix)[3][4], float y, float u, float v) {
  return {level(matrix[0], y, u, v), level(matrix[1], y, u, v), level(matrix[2], y, u, v)};
}

}  // namespace torch_rocal::yuv
