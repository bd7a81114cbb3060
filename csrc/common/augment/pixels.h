// A run of pixels along a row, and its way from and to memory. A GPU thread's is one quad; the CPU's is long enough
// to fill its vectors.
#pragma once

#include "common/augment/job.h"

#if defined(__HIP__) || defined(__CUDACC__)
#define TR_LANES TR_UNROLL
#else
#define TR_LANES
#endif
#define TR_LAMBDA __attribute__((always_inline))

namespace torch_rocal::augment {

template <int kCount>
struct Pixels {
  float values[kChannels][kCount];
  int32_t y, x;  // Of the first. The last ones may lie beyond the image, and are never stored.

  // `function(value, channel, pixel)` gives each new value.
  template <class Function>
  TR_INLINE void map(Function function) {
    TR_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      TR_LANES
      for (int i = 0; i < kCount; ++i) values[c][i] = function(values[c][i], c, i);
    }
  }

  // `function(red, green, blue, pixel)` changes its arguments.
  template <class Function>
  TR_INLINE void each(Function function) {
    TR_LANES
    for (int i = 0; i < kCount; ++i) function(values[0][i], values[1][i], values[2][i], i);
  }
};

template <class T, int kSamples>
struct alignas(kQuad * sizeof(T)) Run {
  T samples[kSamples];
};

template <class T>
TR_INLINE T* address(const Image& image, int32_t y, int32_t x) {
  return reinterpret_cast<T*>(image.origin) + (y * image.strides[kDown] + x * image.strides[kAcross]);
}

TR_INLINE int64_t channel_offset(const Image& image, int channel) {
  return lesser(channel, image.channels - 1) * image.channel_stride;
}

template <bool kBackward, class T, int kCount>
TR_INLINE void load_planar(const Image& image, const T* lowest, Pixels<kCount>& pixels) {
  Run<T, kCount> runs[kChannels];
  TR_UNROLL
  for (int c = 0; c < kChannels; ++c)
    runs[c] = *reinterpret_cast<const Run<T, kCount>*>(lowest + channel_offset(image, c));
  pixels.map([&](float, int c, int i) TR_LAMBDA { return runs[c].samples[kBackward ? kCount - 1 - i : i].get(); });
}

template <int kPitch, class T, int kCount>
TR_INLINE void load_interleaved(const T* first, Pixels<kCount>& pixels) {
  const auto run = *reinterpret_cast<const Run<T, kPitch * kCount>*>(first);
  pixels.each([&](float& red, float& green, float& blue, int i) TR_LAMBDA {
    red = run.samples[kPitch * i].get();
    green = run.samples[kPitch * i + 1].get();
    blue = run.samples[kPitch * i + 2].get();
  });
}

template <int kPitch, class T, int kCount>
TR_INLINE void store_interleaved(T* first, Pixels<kCount>& pixels) {
  Run<T, kPitch * kCount> run{};
  pixels.each([&](float& red, float& green, float& blue, int i) TR_LAMBDA {
    run.samples[kPitch * i] = T::of(red);
    run.samples[kPitch * i + 1] = T::of(green);
    run.samples[kPitch * i + 2] = T::of(blue);
  });
  *reinterpret_cast<Run<T, kPitch * kCount>*>(first) = run;
}

// The first pixel must lie in the image. Those beyond it repeat its last.
template <int kCount>
TR_INLINE void load(const Image& image, Pixels<kCount>& pixels) {
  const int32_t last = image.width - 1 - pixels.x;
  const Arrangement arrangement = last >= kCount - 1 ? image.arrangement : Arrangement::kAny;
  with_type(image.type, [&](auto type) TR_LAMBDA {
    using T = decltype(type);
    const T* first = address<T>(image, pixels.y, pixels.x);
    if (arrangement == Arrangement::kPlanar) {
      load_planar<false>(image, first, pixels);
    } else if (arrangement == Arrangement::kPlanarBackward) {
      load_planar<true>(image, first - (kCount - 1), pixels);
    } else if (arrangement == Arrangement::kThreeAPixel) {
      load_interleaved<3>(first, pixels);
    } else if (sizeof(T) == 1 && arrangement == Arrangement::kFourAPixel) {
      load_interleaved<4>(first, pixels);
    } else {
      const int32_t across = image.strides[kAcross];
      pixels.map([&](float, int c, int i)
                     TR_LAMBDA { return (first + channel_offset(image, c))[lesser(i, last) * across].get(); });
    }
  });
}

template <int kCount>
TR_INLINE void store(const Image& image, Pixels<kCount>& pixels) {
  const int32_t count = image.width - pixels.x, channels = image.channels;
  const Arrangement arrangement = count >= kCount ? image.arrangement : Arrangement::kAny;
  const int32_t across = image.strides[kAcross];
  const int64_t channel_stride = image.channel_stride;
  with_type(image.type, [&](auto type) TR_LAMBDA {
    using T = decltype(type);
    T* first = address<T>(image, pixels.y, pixels.x);
    if (arrangement == Arrangement::kThreeAPixel) return store_interleaved<3>(first, pixels);
    if (sizeof(T) == 1 && arrangement == Arrangement::kFourAPixel) return store_interleaved<4>(first, pixels);
    TR_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (c >= channels) break;
      Run<T, kCount> run;
      TR_LANES
      for (int i = 0; i < kCount; ++i) run.samples[i] = T::of(pixels.values[c][i]);
      if (arrangement == Arrangement::kPlanar) {
        *reinterpret_cast<Run<T, kCount>*>(first + c * channel_stride) = run;
      } else {
        TR_LANES
        for (int i = 0; i < kCount; ++i) {
          if (i < count) (first + c * channel_stride)[i * across] = run.samples[i];
        }
      }
    }
  });
}

}  // namespace torch_rocal::augment
