// From component planes to pixels: libjpeg's upsampling and colour conversion, then Pillow's.
#pragma once

#include "common/jpeg/job.h"

namespace torch_rocal::jpeg {

// The smooth ways weigh the nearest sample 3 to 1 against the next, along each stretched axis. Their rounding
// alternates with the output's parity, and the image's edge repeats.
TR_INLINE int32_t blend(int32_t near, int32_t far) { return 3 * near + far; }
TR_INLINE int32_t smooth_once(int32_t near, int32_t far, int32_t odd) { return (blend(near, far) + 1 + odd) >> 2; }
TR_INLINE int32_t smooth_twice(int32_t near_blend, int32_t far_blend, int32_t odd) {
  return (blend(near_blend, far_blend) + 8 - odd) >> 4;
}

// The row of samples that lies next to the nearest, for the image's row `y`.
TR_INLINE int32_t far_row(const Component& component, int32_t y) {
  return clamp((y >> 1) + (y & 1 ? 1 : -1), 0, component.height - 1);
}

struct Rgb {
  int32_t red, green, blue;
};

// JFIF's conversion in 16-bit fixed point.
TR_INLINE Rgb from_ycbcr(int32_t y, int32_t cb, int32_t cr) {
  const int32_t base = (y << 16) + (1 << 15);
  cb -= 128;
  cr -= 128;
  return {clamp((base + 91881 * cr) >> 16, 0, 255), clamp((base - 22554 * cb - 46802 * cr) >> 16, 0, 255),
          clamp((base + 116130 * cb) >> 16, 0, 255)};
}

// What is left of `white` under `ink`.
TR_INLINE int32_t under_ink(int32_t white, int32_t ink) {
  const int32_t product = white * ink + 128;
  return white - ((product + (product >> 8)) >> 8);
}

// Pillow takes every four-component file to be inverted, as Adobe writes them.
TR_INLINE Rgb to_rgb(ColorSpace space, int32_t a, int32_t b, int32_t c, int32_t d) {
  switch (space) {
    case ColorSpace::kYCbCr:
      return from_ycbcr(a, b, c);
    case ColorSpace::kGray:
      return {a, a, a};
    case ColorSpace::kRgb:
      return {a, b, c};
    case ColorSpace::kCmyk:
      return {under_ink(d, 255 - a), under_ink(d, 255 - b), under_ink(d, 255 - c)};
    default: {
      const Rgb ink = from_ycbcr(a, b, c);
      return {under_ink(d, ink.red), under_ink(d, ink.green), under_ink(d, ink.blue)};
    }
  }
}

// Pillow's `convert("L")`.
TR_INLINE uint32_t to_gray(Rgb pixel) {
  return (19595 * pixel.red + 38470 * pixel.green + 7471 * pixel.blue + (1 << 15)) >> 16;
}

TR_INLINE uint32_t pack(Rgb pixel, Mode mode) {
  const bool swap = mode == Mode::kBgr;
  return (swap ? pixel.blue : pixel.red) | pixel.green << 8 | (swap ? pixel.red : pixel.blue) << 16;
}

}  // namespace torch_rocal::jpeg
