// The resampler's low-pass filter: a sinc under a Hann window. It is computed for each tap, since a table would
// have to be made for every ratio, and speed perturbation gives each sound another.
#pragma once

#include <cmath>

#include "common/base.h"

namespace torch_rocal::audio {

// sin(pi x) / (pi x), to float's precision for |x| <= 1/2. A library's sine keeps tables in scratch memory.
TR_INLINE float central_sinc(float x) {
  const float square = x * x * 9.8696044f;
  const float tail = -1 / 5040.f + square * (1 / 362880.f + square * (-1 / 39916800.f));
  return 1 + square * (-1 / 6.f + square * (1 / 120.f + square * tail));
}

struct Sinc {
  float cutoff;  // As a share of the source's Nyquist frequency.
  float per_lobes;
  int32_t reach;  // Around a position, the taps from -reach to reach + 1 hold all that count.

  TR_INLINE Sinc(float cutoff, float lobes, int64_t length)
      : cutoff(cutoff), per_lobes(1 / lobes), reach(int32_t(lesser(lobes / cutoff, float(length)))) {}

  // Of a source value that is so many steps away.
  TR_INLINE float weight(float distance) const {
    const float x = fabsf(distance * cutoff);
    const int32_t lobe = int32_t(x + .5f);
    const float rest = x - float(lobe);
    const float sinc = central_sinc(rest) * (lobe == 0 ? 1 : (lobe & 1 ? -rest : rest) / greater(x, .25f));
    const float inside = greater(.5f - .5f * x * per_lobes, 0.f);
    const float cosine = 3.14159265f * inside * central_sinc(inside);
    return cutoff * sinc * cosine * cosine;
  }
};

}  // namespace torch_rocal::audio
