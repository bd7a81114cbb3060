// Noise and weather. Each is a function of a seed and a place, so no pixel waits for another and nothing is stored.
#pragma once

#include <cmath>

#include "common/augment/samples.h"

namespace torch_rocal::augment {

// MurmurHash3's finaliser (Appleby), over a state that takes in one number.
TR_INLINE uint32_t hash(uint32_t state, uint32_t number) {
  state += (number + 1) * 0x9E3779B9u;
  state = (state ^ state >> 16) * 0x85EBCA6Bu;
  state = (state ^ state >> 13) * 0xC2B2AE35u;
  return state ^ state >> 16;
}

TR_INLINE uint32_t hash_at(uint32_t seed, int32_t y, int32_t x) { return hash(hash(seed, y), x); }

// In [0, 1), from the high 24 bits.
TR_INLINE float uniform(uint32_t bits) { return float(int32_t(bits >> 8)) * 0x1p-24f; }

// Box and Muller's method. The sine is a series, since a library's keeps tables in scratch memory.
TR_INLINE float normal(uint32_t bits, int channel) {
  const float angle = (uniform(hash(bits, 2 * channel)) - .5f) * 3.14159265f, square = angle * angle;
  const float tail = 1 / 120.f + square * (-1 / 5040.f + square * (1 / 362880.f));
  const float sine = angle * (1 + square * (-1 / 6.f + square * tail));
  return sqrtf(-2 * logf(1 - uniform(hash(bits, 2 * channel + 1)))) * sine;
}

// Each square cell holds a flake with probability `chance`, around any of its pixels. A flake is a cell's side and
// one pixel across, so the flakes that reach a pixel lie in two cells by two.
constexpr int32_t kSnowCell = 4;

// In [0, 1]: how white the flakes make a pixel.
TR_INLINE float snow_at(uint32_t seed, float chance, int32_t y, int32_t x) {
  constexpr int32_t kReach = kSnowCell / 2;
  // The cells move with the seed. That also keeps compilers from working them out ahead, for programs with no snow.
  y += int32_t(seed & 3);
  x += int32_t(seed >> 2 & 3);
  float light = 0;
  TR_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int32_t row = (y + kReach) / kSnowCell - i / 2, column = (x + kReach) / kSnowCell - i % 2;
    const uint32_t bits = hash_at(seed, row, column);
    const int32_t down = row * kSnowCell + int32_t(bits & 3) - y,
                  across = column * kSnowCell + int32_t(bits >> 2 & 3) - x;
    if (uniform(bits) < chance) light += greater(1 - float(down * down + across * across) * .125f, 0.f);
  }
  return lesser(light, 1.f);
}

// The slanted image is cut into cells of a streak's size. A streak starts in each with probability `chance`, on any
// of its rows, so it may reach into the cell below.
TR_INLINE bool is_rainy(uint32_t seed, float chance, float height, float width, float slope, int32_t y, int32_t x) {
  const int32_t column = whole_part(floorf((float(x) - floorf(slope * float(y) + .5f) + .5f) / width));
  const int32_t own_row = whole_part((float(y) + .5f) / height);
  bool rainy = false;
  TR_UNROLL
  for (int32_t above = 0; above < 2; ++above) {
    const uint32_t bits = hash_at(seed, own_row - above, column);
    const float top = float(own_row - above) * height + floorf(uniform(hash(bits, 0)) * height);
    rainy |= uniform(bits) < chance && float(y) >= top && float(y) < top + height;
  }
  return rainy;
}

// In [0, 1): uniform values on a lattice, joined smoothly. The place must not be negative.
TR_INLINE float smooth_noise(uint32_t seed, float y, float x) {
  const int32_t row = int32_t(y), column = int32_t(x);
  const auto ease = [](float part) { return part * part * (3 - 2 * part); };
  const float down = ease(y - float(row)), across = ease(x - float(column));
  const auto along = [&](int32_t line) {
    const float left = uniform(hash_at(seed, line, column));
    return left + across * (uniform(hash_at(seed, line, column + 1)) - left);
  };
  const float above = along(row);
  return above + down * (along(row + 1) - above);
}

// In (-1/4, 1/4). The place is a share of the image's longer side.
TR_INLINE float fog_at(uint32_t seed, float y, float x) {
  return (2 * smooth_noise(seed, 3 * y, 3 * x) + smooth_noise(seed + 1, 9 * y, 9 * x) - 1.5f) * (1 / 6.f);
}

}  // namespace torch_rocal::augment
