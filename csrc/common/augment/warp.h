// Gets a run of pixels from wherever a warp says. Places count from the first pixel's middle.
#pragma once

#include "common/augment/noise.h"
#include "common/augment/pixels.h"

namespace torch_rocal::augment {

constexpr float kNowhere = -8;  // No filter reaches an image from here.

// Leaves each pixel's place in the source in its first two channels, as x and y.
template <int kCount>
TR_INLINE void find_places(const Stage& stage, const Step& step, Pixels<kCount>& pixels) {
  const float* map = step.warp.map;
  const float y = float(pixels.y), width = float(stage.source.width), height = float(stage.source.height);
  const auto place = [&](auto function) TR_LAMBDA {
    pixels.each([&](float& across, float& down, float&, int i) TR_LAMBDA { function(pixels.x + i, across, down); });
  };
  if (step.op == Op::kProject) {
    const float a = map[0], b = map[3], c = map[6];
    const float row_a = map[1] * y + map[2], row_b = map[4] * y + map[5], row_c = map[7] * y + map[8];
    place([&](int32_t x, float& across, float& down) TR_LAMBDA {
      across = a * float(x) + row_a;
      down = b * float(x) + row_b;
    });
    if (c == 0 && row_c == 1) return;
    place([&](int32_t x, float& across, float& down) TR_LAMBDA {
      const float scale = 1 / (c * float(x) + row_c);
      across *= scale;
      down *= scale;
    });
  } else if (step.op == Op::kDisplace) {
    load(stage.other, pixels);
    place([&](int32_t x, float& across, float& down) TR_LAMBDA {
      across = float(x) + across * (.5f * width);
      down = y + down * (.5f * height);
    });
  } else if (step.op == Op::kFisheye) {
    const float v = (2 * y + 1) / height - 1, pitch = 1 / width;
    place([&](int32_t x, float& across, float& down) TR_LAMBDA {
      const float u = float(2 * x + 1) * pitch - 1, square = u * u + v * v;
      // (r + 1 - sqrt(1 - r^2)) / (2 r), in a form that holds at r = 0 too.
      const float scale = .5f + .5f * sqrtf(square) / (1 + sqrtf(greater(1 - square, 0.f)));
      across = square > 1 ? kNowhere : (u * scale + 1) * (.5f * width) - .5f;
      down = (v * scale + 1) * (.5f * height) - .5f;
    });
  } else if (step.op == Op::kLens) {
    const float fx = map[0], cx = map[1], fy = map[2], cy = map[3], v = (y - cy) / fy, pitch = 1 / fx;
    const float k1 = map[4], k2 = map[5], p1 = map[6], p2 = map[7], k3 = map[8];
    place([&](int32_t x, float& across, float& down) TR_LAMBDA {
      const float u = (float(x) - cx) * pitch, square = u * u + v * v;
      const float radial = 1 + square * (k1 + square * (k2 + square * k3));
      across = fx * (u * radial + 2 * p1 * u * v + p2 * (square + 2 * u * u)) + cx;
      down = fy * (v * radial + p1 * (square + 2 * v * v) + 2 * p2 * u * v) + cy;
    });
  } else if (step.op == Op::kPixelate) {
    const auto middle = [](float at, float length, float cells)
                            TR_LAMBDA { return (floorf((at + .5f) * cells / length) + .5f) * length / cells - .5f; };
    const float columns = map[1], row = middle(y, height, map[0]);
    place([&](int32_t x, float& across, float& down) TR_LAMBDA {
      across = middle(float(x), width, columns);
      down = row;
    });
  } else {
    const float side = map[0], back = floorf(side / 2);
    const uint32_t seed = step.seed;
    place([&](int32_t x, float& across, float& down) TR_LAMBDA {
      const uint32_t bits = hash_at(seed, pixels.y, x);
      across = float(x) + floorf(uniform(bits) * side) - back;
      down = y + floorf(uniform(hash(bits, 0)) * side) - back;
    });
  }
}

// A place near enough to the image to be an index. What is not a number lies outside.
TR_INLINE float held(float place, int32_t length, Border border) {
  const float low = border == Border::kEdge ? 0 : kNowhere, high = float(length - 1) - low;
  return place > low ? lesser(place, high) : low;
}

// Two neighbours along an axis. One that lies outside weighs nothing.
struct Pair {
  int32_t offsets[2];
  float weights[2];

  TR_INLINE Pair(float place, int32_t length, int32_t stride) {
    const float below = floorf(place);
    TR_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int32_t index = int32_t(below) + i;
      offsets[i] = clamp(index, 0, length - 1) * stride;
      weights[i] = uint32_t(index) >= uint32_t(length) ? 0 : i == 0 ? 1 - (place - below) : place - below;
    }
  }
};

// The weight of neighbour -1, 0, 1 or 2 in the cubic that Pillow's warps use, which is not that of its resizing.
TR_INLINE float cubic_weight(int neighbour, float part) {
  const float distance = magnitude(part - float(neighbour));
  return distance <= 1 ? (distance - 2) * distance * distance + 1 : ((5 - distance) * distance - 8) * distance + 4;
}

template <class T, int kCount>
TR_INLINE void sample(const Image& source, const WarpArguments& warp, Pixels<kCount>& pixels) {
  const T* origin = address<T>(source, 0, 0);
  const int32_t height = source.height, width = source.width;
  const int32_t row_stride = source.strides[kDown], column_stride = source.strides[kAcross];
  const T *second = origin + channel_offset(source, 1), *third = origin + channel_offset(source, 2);
  const float fill_red = warp.fill[0], fill_green = warp.fill[1], fill_blue = warp.fill[2];
  const auto add = [&](float& red, float& green, float& blue, int32_t offset, float weight) TR_LAMBDA {
    red += weight * origin[offset].get();
    green += weight * second[offset].get();
    blue += weight * third[offset].get();
  };
  if (warp.interpolation == Interpolation::kNearest) {
    pixels.each([&](float& red, float& green, float& blue, int) TR_LAMBDA {
      const int32_t x = int32_t(rintf(red)), y = int32_t(rintf(green));
      const bool inside = uint32_t(x) < uint32_t(width) && uint32_t(y) < uint32_t(height);
      const int32_t at = inside ? y * row_stride + x * column_stride : 0;
      const float own_red = origin[at].get(), own_green = second[at].get(), own_blue = third[at].get();
      red = inside ? own_red : fill_red;
      green = inside ? own_green : fill_green;
      blue = inside ? own_blue : fill_blue;
    });
  } else if (warp.interpolation == Interpolation::kBilinear) {
    const bool fades = warp.border == Border::kFill;
    pixels.each([&](float& red, float& green, float& blue, int) TR_LAMBDA {
      const Pair columns(red, width, column_stride), rows(green, height, row_stride);
      red = green = blue = 0;
      TR_UNROLL
      for (int i = 0; i < 4; ++i) {
        add(red, green, blue, rows.offsets[i / 2] + columns.offsets[i % 2],
            rows.weights[i / 2] * columns.weights[i % 2]);
      }
      const float cover = (rows.weights[0] + rows.weights[1]) * (columns.weights[0] + columns.weights[1]);
      if (!fades) return;
      red = (red - fill_red) * cover + fill_red;
      green = (green - fill_green) * cover + fill_green;
      blue = (blue - fill_blue) * cover + fill_blue;
    });
  } else {
    pixels.each([&](float& red, float& green, float& blue, int) TR_LAMBDA {
      const float x = red, y = green, left = floorf(x), top = floorf(y);
      const bool inside = x >= -.5f && y >= -.5f && x < float(width) - .5f && y < float(height) - .5f;
      // Levels are rounded down, and the weights may add up to just under one.
      constexpr float kStart = sizeof(T) == 1 ? 0x1p-10f : 0;
      red = inside ? kStart : fill_red;
      green = inside ? kStart : fill_green;
      blue = inside ? kStart : fill_blue;
      TR_NO_UNROLL
      for (int down = -1; inside && down < 3; ++down) {
        const int32_t row = clamp(int32_t(top) + down, 0, height - 1) * row_stride;
        const float weight = cubic_weight(down, y - top);
        TR_UNROLL
        for (int across = -1; across < 3; ++across) {
          const int32_t column = clamp(int32_t(left) + across, 0, width - 1) * column_stride;
          add(red, green, blue, row + column, weight * cubic_weight(across, x - left));
        }
      }
    });
  }
}

template <int kCount>
TR_INLINE void load_warped(const Stage& stage, const Step& step, Pixels<kCount>& pixels) {
  const Image& source = stage.source;
  const Border border = step.warp.border;
  find_places(stage, step, pixels);
  pixels.each([&](float& across, float& down, float&, int) TR_LAMBDA {
    across = held(across, source.width, border);
    down = held(down, source.height, border);
  });
  with_type(source.type, [&](auto type) TR_LAMBDA { sample<decltype(type)>(source, step.warp, pixels); });
}

}  // namespace torch_rocal::augment
