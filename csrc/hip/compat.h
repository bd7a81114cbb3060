// The one place that knows the platform: HIP on AMD, the same names mapped to CUDA, or the emulator.
#pragma once

#include <stdexcept>
#include <string>

#if defined(TORCH_ROCAL_EMULATOR)
#include "emulator/runtime.h"
#elif defined(__HIP__)
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#define hipError_t cudaError_t
#define hipStream_t cudaStream_t
#define hipSuccess cudaSuccess
#define hipGetErrorString cudaGetErrorString
#define hipGetLastError cudaGetLastError
#define hipMemsetAsync cudaMemsetAsync
#define hipMemcpyAsync cudaMemcpyAsync
#define hipMemcpyDefault cudaMemcpyDefault
#define hipEvent_t cudaEvent_t
#define hipEventCreateWithFlags cudaEventCreateWithFlags
#define hipEventBlockingSync cudaEventBlockingSync
#define hipEventDisableTiming cudaEventDisableTiming
#define hipEventRecord cudaEventRecord
#define hipEventSynchronize cudaEventSynchronize
#define hipEventDestroy cudaEventDestroy
#define hipStreamCaptureMode cudaStreamCaptureMode
#define hipStreamCaptureModeRelaxed cudaStreamCaptureModeRelaxed
#define hipThreadExchangeStreamCaptureMode cudaThreadExchangeStreamCaptureMode
#endif

#include "common/base.h"

#define TR_DEVICE __device__ __forceinline__

namespace torch_rocal {

constexpr size_t kMaxSharedBytes = 64 << 10;  // The least that any supported GPU gives a block.
constexpr int kMinWaveSize = 32;
#ifdef __HIP__
constexpr bool kForAmd = true;
#else
constexpr bool kForAmd = false;
#endif

inline void check(hipError_t error) {
  if (error != hipSuccess) throw std::runtime_error(std::string("torch_rocal: ") + hipGetErrorString(error));
}

// All of a kernel's shared memory is one struct, whose size goes to `launch`.
template <class T>
TR_DEVICE T& shared_memory() {
  static_assert(sizeof(T) <= kMaxSharedBytes);
#ifdef TORCH_ROCAL_EMULATOR
  return *static_cast<T*>(emulator::shared_memory());
#else
  extern __shared__ uint4 shared_storage[];
  return *reinterpret_cast<T*>(shared_storage);
#endif
}

// The value of the lane `distance` below, or one's own if there is none. The whole wave must call.
TR_DEVICE uint32_t shuffle_up(uint32_t value, uint32_t distance) {
#ifdef __CUDACC__
  return __shfl_up_sync(~0u, value, distance);
#else
  return __shfl_up(value, distance);
#endif
}

TR_DEVICE uint32_t swap_bytes(uint32_t word) {
#ifdef __CUDACC__
  return __byte_perm(word, 0, 0x0123);
#else
  return __builtin_bswap32(word);
#endif
}

// HIP's `__byte_perm` goes through arrays, which can end up in scratch memory.
TR_DEVICE int32_t byte_of(uint32_t word, int index) {
#ifdef __HIP__
  return (word >> 8 * index) & 255;
#else
  return __byte_perm(word, 0, 0x4440 + index);
#endif
}

// Of four values under 256, the lowest first.
TR_DEVICE uint32_t word_of(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
#ifdef __HIP__
  return a | b << 8 | c << 16 | d << 24;
#else
  return __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
#endif
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, size_t shared_bytes, hipStream_t stream,
            const Arguments&... arguments) {
  if (blocks == 0) return;
#ifdef TORCH_ROCAL_EMULATOR
  (void)stream;
  emulator::run(blocks, threads, shared_bytes, [&] { kernel(arguments...); });
#else
#ifndef __HIP__
  constexpr size_t kSharedBytesWithoutAsking = 48 << 10;
  if (shared_bytes > kSharedBytesWithoutAsking) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMaxSharedBytes));
  }
#endif
  kernel<<<dim3(uint32_t(blocks)), dim3(threads), shared_bytes, stream>>>(arguments...);
  check(hipGetLastError());
#endif
}

}  // namespace torch_rocal
