// Small helpers for code that is compiled for both the host and the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__HIP__) || defined(__CUDACC__)
#define TR_INLINE __attribute__((host, device, always_inline)) inline
#define TR_UNROLL _Pragma("unroll")
#define TR_NO_UNROLL _Pragma("unroll 1")
#else
#define TR_INLINE __attribute__((always_inline)) inline
#define TR_UNROLL _Pragma("GCC unroll 64")
#define TR_NO_UNROLL
#endif

#define TR_EXPORT extern "C" __attribute__((visibility("default")))

namespace torch_rocal {

// Pillow's own limit: twice its default `Image.MAX_IMAGE_PIXELS`.
constexpr int64_t kMaxPixels = 178956970;

template <class T>
TR_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TR_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
TR_INLINE constexpr T clamp(T value, T low, T high) {
  return greater(lesser(value, high), low);  // In this order, a clamp from zero is one instruction on an H100.
}

template <class T, class U>
TR_INLINE constexpr T ceil_div(T value, U divisor) {
  return (value + T(divisor) - 1) / T(divisor);
}

template <class T, class U>
TR_INLINE constexpr T round_up(T value, U multiple) {
  return ceil_div(value, multiple) * T(multiple);
}

// Index of the lowest set bit; `bits` must not be zero.
TR_INLINE int lowest_bit(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __ffsll(bits) - 1;
#else
  return __builtin_ctzll(bits);
#endif
}

// The place of a `T` in a buffer, in bytes. Plans hold these instead of pointers, so that they can be made before
// the buffer exists and mean the same on the host and on the device.
template <class T>
struct Offset {
  int64_t bytes;

  TR_INLINE T* in(uint8_t* buffer) const { return reinterpret_cast<T*>(buffer + bytes); }
  TR_INLINE const T* in(const uint8_t* buffer) const { return reinterpret_cast<const T*>(buffer + bytes); }
};

template <class T>
struct List {
  Offset<T> items;
  int64_t count;
};

// What one thread block does: a part of job number `job`. The meaning of `x` and `y` is the kernel's.
struct Task {
  uint32_t job, x, y;
};

struct Rect {
  int32_t top, left, height, width;

  TR_INLINE int32_t bottom() const { return top + height; }
  TR_INLINE int32_t right() const { return left + width; }
  TR_INLINE bool contains(int32_t y, int32_t x) const { return y >= top && y < bottom() && x >= left && x < right(); }
};

}  // namespace torch_rocal
