// The part of HIP that the kernels use, on the CPU, for tests. Each GPU thread is a fibre, and blocks run in turn.
#pragma once

#include <cstring>
#include <functional>

#include "common/base.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace torch_rocal {
namespace emulator {

// Calls `kernel` once for each thread. Throws if the threads of a wave or block do not wait for each other alike.
void run(int64_t blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel);

// Of exactly the size asked for, and full of garbage at the start of each block.
void* shared_memory();

// Waits for the block's other threads, and returns whether any gave `true`.
bool barrier(bool vote);

// Waits for the wave's other lanes, and returns the value that `lane` gave.
uint32_t exchange(uint32_t value, uint32_t lane);

// 32 or 64. The two sizes also run a block's threads in opposite orders, which shows up missing barriers.
TR_EXPORT void torch_rocal_set_wave_size(int size);

}  // namespace emulator

struct Index {
  uint32_t x;
};
extern Index threadIdx, blockIdx;
extern int warpSize;

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

using hipStream_t = void*;
enum hipError_t { hipSuccess };

inline const char* hipGetErrorString(hipError_t) { return "no error"; }

inline hipError_t hipMemsetAsync(void* memory, int value, size_t bytes, hipStream_t) {
  std::memset(memory, value, bytes);
  return hipSuccess;
}

inline void __syncthreads() { emulator::barrier(false); }
inline int __syncthreads_or(int vote) { return emulator::barrier(vote != 0); }

inline uint32_t __shfl_up(uint32_t value, uint32_t distance) {
  const uint32_t lane = threadIdx.x % warpSize;
  return emulator::exchange(value, lane >= distance ? lane - distance : lane);
}

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return uint32_t((uint64_t{high} << 32 | low) << (shift & 31) >> 32);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return uint32_t((uint64_t{high} << 32 | low) >> (shift & 31));
}

inline uint32_t __brev(uint32_t bits) {
  bits = (bits & 0x55555555) << 1 | (bits >> 1 & 0x55555555);
  bits = (bits & 0x33333333) << 2 | (bits >> 2 & 0x33333333);
  return __builtin_bswap32((bits & 0x0F0F0F0F) << 4 | (bits >> 4 & 0x0F0F0F0F));
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= uint32_t(uint8_t(bytes >> ((picks >> 4 * i) & 7) * 8)) << 8 * i;
  return result;
}

// Only one fibre runs at a time, so plain operations are atomic.
template <class T>
T atomicExch(T* place, T value) {
  const T old = *place;
  *place = value;
  return old;
}

template <class T>
T atomicAdd(T* place, T value) {
  return atomicExch(place, *place + value);
}

template <class T>
T atomicOr(T* place, T value) {
  return atomicExch(place, *place | value);
}

template <class T>
T atomicMin(T* place, T value) {
  return atomicExch(place, lesser(*place, value));
}

template <class T>
T atomicMax(T* place, T value) {
  return atomicExch(place, greater(*place, value));
}

}  // namespace torch_rocal
