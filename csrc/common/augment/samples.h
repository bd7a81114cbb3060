// The types that images are stored in. In registers every sample is a float, on its type's own scale.
#pragma once

#include <cstring>

#include "common/base.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace torch_rocal::augment {

enum class Type : int32_t { kUint8, kFloat16, kBfloat16, kFloat32, kUint16 };

TR_INLINE constexpr int bytes_in(Type type) { return type == Type::kUint8 ? 1 : type == Type::kFloat32 ? 4 : 2; }
TR_INLINE constexpr bool has_levels(Type type) { return type == Type::kUint8 || type == Type::kUint16; }
TR_INLINE constexpr float white_in(Type type) {
  return type == Type::kUint8 ? 255.f : has_levels(type) ? 65535.f : 1.f;
}

// Torchvision's factor from [0, 1] to levels, which are then rounded down.
constexpr float kToLevels = 255.999f;

template <class To, class From>
TR_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDACC__
  memcpy(&to, &from, sizeof(To));
#else
  __builtin_memcpy(&to, &from, sizeof(To));
#endif
  return to;
}

TR_INLINE float magnitude(float value) { return same_bits<float>(same_bits<uint32_t>(value) & 0x7FFFFFFF); }

// To the nearest integer, and to the even one at a tie. For values within 2^22 of zero.
TR_INLINE float nearest(float value) { return (value + 0x1.8p23f) - 0x1.8p23f; }

// Toward zero. What does not fit, or is not a number, gives zero.
TR_INLINE int32_t whole_part(float value) { return int32_t(magnitude(value) < 0x1p31f ? value : 0.f); }

// Each type has `get`, and `of`, which takes a value that an integer can hold exactly or rounds one for the others.
struct Uint8 {
  uint8_t bits;

  TR_INLINE float get() const { return bits; }
  TR_INLINE static Uint8 of(float value) { return {uint8_t(same_bits<uint32_t>(value + 0x1p23f))}; }
};

struct Uint16 {
  uint16_t bits;

  TR_INLINE float get() const { return bits; }
  TR_INLINE static Uint16 of(float value) { return {uint16_t(same_bits<uint32_t>(value + 0x1p23f))}; }
};

struct Float32 {
  float value;

  TR_INLINE float get() const { return value; }
  TR_INLINE static Float32 of(float value) { return {value}; }
};

struct Bfloat16 {
  uint16_t bits;

  TR_INLINE float get() const { return same_bits<float>(uint32_t{bits} << 16); }
  TR_INLINE static Bfloat16 of(float value) {
    const uint32_t all = same_bits<uint32_t>(value);
    return {uint16_t(value != value ? 0x7FC0 : (all + 0x7FFF + (all >> 16 & 1)) >> 16)};
  }
};

struct Float16 {
  uint16_t bits;

#if defined(__CUDA_ARCH__)
  TR_INLINE float get() const { return __half2float(__ushort_as_half(bits)); }
  TR_INLINE static Float16 of(float value) { return {__half_as_ushort(__float2half_rn(value))}; }
#elif defined(__HIP_DEVICE_COMPILE__)
  TR_INLINE float get() const { return same_bits<_Float16>(bits); }
  TR_INLINE static Float16 of(float value) { return {same_bits<uint16_t>(_Float16(value))}; }
#else
  // Without branches, so that loops over these use vectors.
  TR_INLINE float get() const {
    const uint32_t moved = uint32_t(bits & 0x7FFF) << 13;
    const uint32_t finite = same_bits<uint32_t>(same_bits<float>(moved) * 0x1p112f);
    return same_bits<float>((moved >= 0x7C00u << 13 ? moved | 0x7F800000 : finite) | uint32_t(bits & 0x8000) << 16);
  }
  TR_INLINE static Float16 of(float value) {
    const uint32_t all = same_bits<uint32_t>(value), size = all & 0x7FFFFFFF;
    // One half is the float whose last place is that of a subnormal half.
    const uint32_t subnormal = same_bits<uint32_t>(magnitude(value) + .5f) - same_bits<uint32_t>(.5f);
    const uint32_t normal = lesser((size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00u);
    return {uint16_t((value != value ? 0x7E00 : size < 113u << 23 ? subnormal : normal) | (all >> 16 & 0x8000))};
  }
#endif
};

// Calls `function` with a value of the struct for `type`.
template <class Function>
TR_INLINE void with_type(Type type, Function function) {
  switch (type) {
    case Type::kUint8:
      return function(Uint8{});
    case Type::kFloat16:
      return function(Float16{});
    case Type::kBfloat16:
      return function(Bfloat16{});
    case Type::kUint16:
      return function(Uint16{});
    default:
      return function(Float32{});
  }
}

}  // namespace torch_rocal::augment
