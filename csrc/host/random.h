// Random numbers that are a function of a key and a draw number alone. Seeded runs depend on every detail here.
#pragma once

#include <cmath>

#include "common/base.h"

namespace torch_rocal {

// SplitMix64 (Steele, Lea and Flood, 2014), started from a hash of its two arguments.
class Random {
 public:
  Random(uint64_t key, uint64_t number) : state_(mix(mix(key) + kStep * (number + 1))) {}

  // In [0, 1).
  double uniform() { return double(next() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  // In [0, count).
  int64_t below(int64_t count) { return int64_t(static_cast<unsigned __int128>(next()) * uint64_t(count) >> 64); }
  // The logarithm of a Gamma(`shape`) variate, which a small shape would round to zero (Marsaglia and Tsang, 2000).
  double log_gamma(double shape) {
    constexpr double kTurn = 6.283185307179586;
    if (shape == 1) return std::log(greater(-std::log(1 - uniform()), 0x1p-54));
    const double boost = shape < 1 ? std::log(1 - uniform()) / shape : 0, d = shape + (shape < 1) - 1. / 3;
    while (true) {  // Over 95% of tries succeed.
      const double radius = std::sqrt(-2 * std::log(1 - uniform())), normal = radius * std::cos(kTurn * uniform());
      const double root = 1 + normal / std::sqrt(9 * d), cube = root * root * root;
      if (root > 0 && std::log(1 - uniform()) <= normal * normal / 2 + d * (1 - cube + std::log(cube))) {
        return std::log(d * cube) + boost;
      }
    }
  }

 private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;

  static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  uint64_t next() { return mix(state_ += kStep); }

  uint64_t state_;
};

struct Range {
  double low, high;
};

// A box with a random share of the image's area and a random aspect ratio, distributed as in torchvision's
// `RandomResizedCrop`, which has ten tries: after those, the largest central box whose ratio is in range.
inline Rect draw_crop_box(Random& random, int32_t height, int32_t width, Range scale, Range ratio, int64_t tries = 10) {
  const Range log_ratio{std::log(ratio.low), std::log(ratio.high)};
  for (int64_t i = 0; i < tries; ++i) {
    const double area = double(height) * width * random.uniform(scale.low, scale.high);
    const double aspect = std::exp(random.uniform(log_ratio.low, log_ratio.high));
    const double down = std::rint(std::sqrt(area / aspect)), across = std::rint(std::sqrt(area * aspect));
    if (down >= 1 && down <= height && across >= 1 && across <= width) {
      const int64_t top = random.below(height - int32_t(down) + 1), left = random.below(width - int32_t(across) + 1);
      return {int32_t(top), int32_t(left), int32_t(down), int32_t(across)};
    }
  }
  int32_t down = height, across = width;
  if (double(width) / height < ratio.low) {
    down = int32_t(greater(std::rint(width / ratio.low), 1.0));
  } else if (double(width) / height > ratio.high) {
    across = int32_t(greater(std::rint(height * ratio.high), 1.0));
  }
  return {(height - down) / 2, (width - across) / 2, down, across};
}

// As torchvision's `RandomErasing` draws it, whose ratio is height over width: after the tries, an empty box.
inline Rect draw_erased_box(Random& random, int32_t height, int32_t width, Range scale, Range ratio, int64_t tries) {
  for (int64_t i = 0; i < tries; ++i) {
    const double area = double(height) * width * random.uniform(scale.low, scale.high);
    const double aspect = std::exp(random.uniform(std::log(ratio.low), std::log(ratio.high)));
    const double down = std::rint(std::sqrt(area * aspect)), across = std::rint(std::sqrt(area / aspect));
    if (down < height && across < width) {
      const int64_t top = random.below(height - int32_t(down) + 1), left = random.below(width - int32_t(across) + 1);
      return {int32_t(top), int32_t(left), int32_t(down), int32_t(across)};
    }
  }
  return {0, 0, 0, 0};
}

// CutMix's box: around any pixel, with a Beta(`alpha`, `alpha`) share of the area before the image's edges cut it.
inline Rect draw_pasted_box(Random& random, int32_t height, int32_t width, double alpha) {
  const auto beta = [&] {
    const double own = random.log_gamma(alpha);
    return 1 / (1 + std::exp(own - random.log_gamma(alpha)));
  };
  const double reach = std::sqrt(alpha == 1 ? random.uniform(0, 1) : beta()) / 2;  // The usual alpha is uniform.
  const auto y = int32_t(random.below(height)), x = int32_t(random.below(width));
  const auto down = int32_t(reach * height), across = int32_t(reach * width);
  const int32_t top = greater(y - down, 0), left = greater(x - across, 0);
  return {top, left, lesser(y + down, height) - top, lesser(x + across, width) - left};
}

}  // namespace torch_rocal
