// A view: any chain of crops and flips, a resize, more crops and flips, and a padding, folded into one mapping from
// output pixels to source pixels.
#pragma once

#include "common/placement.h"

namespace torch_rocal::resample {

// Up to `kMagic2021` these are Pillow's, and up to `kGaussian` they widen when they shrink an image. The plain ones are
// those of `torch.nn.functional.interpolate` without antialiasing. `kGaussian` and `kCatmullRom` are rocAL's.
enum class Filter : int32_t {
  kNearest,
  kBox,
  kBilinear,
  kHamming,
  kBicubic,
  kLanczos,
  kMagic2013,  // Costella's Magic Kernel Sharp.
  kMagic2021,
  kGaussian,
  kPlainNearest,
  kPlainNearestExact,
  kPlainBilinear,
  kPlainBicubic,
  kCatmullRom,
};

enum class Padding : int32_t { kConstant, kEdge, kReflect, kSymmetric };

// `length` indices from `start`, running forward or backward.
struct Window {
  int32_t start, step, length;

  TR_INLINE int32_t at(int32_t index) const { return start + step * index; }
};

constexpr int kWeightBits = 22;

struct Axis {
  int32_t source;     // The source image's length.
  Window input;       // The part of the source that is resized.
  int32_t resized;    // Its length afterwards.
  int32_t low, high;  // The resized indices in [low, high) are image; the others are padding.
  Window output;      // Over the resized indices.
  // The part of `input` that the resized indices cover, unless that is all. Filters still reach beyond it.
  float from = 0, extent = 0;
  int32_t weight_bits = kWeightBits;  // For 8-bit images.
};

// Rounding between a resize's two passes makes their order matter, and libraries choose it differently.
enum class Manner : int32_t {
  kPillow13,
  kPillow12,     // From 12.2: across first, unless a very narrow image is shortened.
  kAcrossFirst,  // As Pillow did before.
  kTorch,        // Likewise, and each axis's 8-bit weights fit 16 bits.
};

struct View {
  Axis axes[2];
  Manner manner = Manner::kPillow13;
};

constexpr int32_t kFill = -1;

// The resized index that output number `index` shows, or `kFill`.
TR_INLINE int32_t resized_index(const Axis& axis, Padding padding, int32_t index) {
  const int32_t at = axis.output.at(index);
  if (at >= axis.low && at < axis.high) return at;
  if (padding == Padding::kConstant) return kFill;
  const int32_t length = axis.high - axis.low;
  if (padding == Padding::kEdge || length == 1) return clamp(at, axis.low, axis.high - 1);
  const int32_t repeats_edge = padding == Padding::kSymmetric;
  const int32_t period = 2 * (length - 1 + repeats_edge);
  const int32_t phase = ((at - axis.low) % period + period) % period;
  return axis.low + (phase < length ? phase : period - phase - repeats_edge);
}

}  // namespace torch_rocal::resample
