// Operations that all threads of a block do together.
#pragma once

#include "hip/compat.h"

namespace torch_rocal {

// Copies a 16-byte aligned struct. The caller puts a barrier before its use.
template <int kThreads, class T>
TR_DEVICE void copy_together(T& to, const T& from) {
  static_assert(alignof(T) % sizeof(uint4) == 0);
  for (uint32_t i = threadIdx.x; i < sizeof(T) / sizeof(uint4); i += kThreads) {
    reinterpret_cast<uint4*>(&to)[i] = reinterpret_cast<const uint4*>(&from)[i];
  }
}

// A running sum over the threads, continued from one call to the next. Lives in shared memory.
template <int kThreads>
struct BlockSum {
  uint32_t wave_totals[kThreads / kMinWaveSize];

  // Returns `carry` plus the values of the threads before this one, and adds all values to `carry`.
  TR_DEVICE uint32_t before(uint32_t value, uint32_t& carry) {
    const uint32_t wave_size = warpSize, lane = threadIdx.x % wave_size, wave = threadIdx.x / wave_size;
    uint32_t sum = value;
    for (uint32_t distance = 1; distance < wave_size; distance *= 2) {
      const uint32_t below = shuffle_up(sum, distance);
      if (lane >= distance) sum += below;
    }
    __syncthreads();
    if (lane == wave_size - 1) wave_totals[wave] = sum;
    __syncthreads();
    uint32_t result = carry + sum - value;
    for (uint32_t i = 0; i < kThreads / wave_size; ++i) {
      if (i < wave) result += wave_totals[i];
      carry += wave_totals[i];
    }
    return result;
  }
};

}  // namespace torch_rocal
