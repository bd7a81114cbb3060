// Takes a run of pixels through the steps of a stage. host/augment/lowering.cpp says what each step's numbers are.
#pragma once

#include "common/augment/noise.h"
#include "common/augment/pixels.h"

namespace torch_rocal::augment {

// Torchvision's weights, which add up to a little less than one, and torch's roundings.
TR_INLINE float luma(float red, float green, float blue) { return fmaf(blue, .114f, fmaf(green, .587f, red * .2989f)); }

// Pillow's, for levels. Floats hold the sum exactly.
TR_INLINE float pillow_luma(float red, float green, float blue) {
  return floorf((red * 19595 + green * 38470 + blue * 7471 + 0x8000) * 0x1p-16f);
}

// The level that a histogram counts a value as.
TR_INLINE int32_t level_of(float value, float white) {
  return clamp(whole_part(value * (white == 1 ? kToLevels : white < kLevels ? 1 : 1.f / kLevels)), 0, kLevels - 1);
}

template <int kCount>
TR_INLINE void round_all(Rounding rounding, Pixels<kCount>& pixels) {
  switch (rounding) {
    case Rounding::kNone:
      return;
    case Rounding::kDown:
      return pixels.map([](float value, int, int) TR_LAMBDA { return floorf(value); });
    case Rounding::kNearest:
      return pixels.map([](float value, int, int) TR_LAMBDA { return nearest(value); });
    case Rounding::kWrap:
      return pixels.map([](float value, int, int) TR_LAMBDA { return float(whole_part(value) & 0xFF); });
    case Rounding::kFloat16:
      return pixels.map([](float value, int, int) TR_LAMBDA { return Float16::of(value).get(); });
    case Rounding::kBfloat16:
      return pixels.map([](float value, int, int) TR_LAMBDA { return Bfloat16::of(value).get(); });
  }
}

// Turns the hue by `sixths` of a circle, in [0, 6), and multiplies the saturation.
TR_INLINE void change_hsv(float& red, float& green, float& blue, float sixths, float saturation) {
  const float most = greater(red, greater(green, blue)), range = most - lesser(red, lesser(green, blue));
  const float lean = most == red ? green - blue : most == green ? blue - red : red - green;
  const float hue = lean / (range == 0 ? 1 : range) + (most == red ? 0.f : most == green ? 2.f : 4.f) + sixths;
  const float chroma = lesser(range * saturation, most);
  const auto channel = [&](float turn) TR_LAMBDA {
    float place = hue + turn;
    place -= place >= 12 ? 12.f : place >= 6 ? 6.f : 0.f;
    return most - chroma * clamp(lesser(place, 4 - place), 0.f, 1.f);
  };
  red = channel(5);
  green = channel(3);
  blue = channel(1);
}

template <int kCount>
TR_INLINE void change_colors(const Step& step, const Summary* summary, const float* tables, Pixels<kCount>& pixels) {
  const float a = step.numbers[0], b = step.numbers[1], white = step.white;
  switch (step.op) {
    case Op::kLinear:
    case Op::kContrast: {
      const ChannelArguments line = step.channels;
      return pixels.map([&](float value, int c, int) TR_LAMBDA { return value * line.a[c] + line.b[c]; });
    }
    case Op::kNormalize:
    case Op::kAutocontrast: {
      const ChannelArguments spread = step.channels;
      pixels.map([&](float value, int c, int) TR_LAMBDA { return value - spread.a[c]; });
      if (step.op == Op::kNormalize && step.rounding >= Rounding::kFloat16) round_all(step.rounding, pixels);
      return pixels.map([&](float value, int c, int) TR_LAMBDA { return value / spread.b[c]; });
    }
    case Op::kEqualize:
      return pixels.map([&](float value, int c, int)
                            TR_LAMBDA { return float(summary->equalized[c][level_of(value, white)]) * a; });
    case Op::kPillowContrast:
      return pixels.map([&](float value, int, int) TR_LAMBDA { return b + a * (value - b); });
    case Op::kPillowAutocontrast:
      return pixels.map([&](float value, int c, int)
                            TR_LAMBDA { return float(summary->equalized[c][int32_t(value)]); });
    case Op::kLookUp: {
      const float* levels = tables + step.table.first;
      const uint32_t stride = step.table.channel_stride;
      return pixels.map([&](float value, int c, int) TR_LAMBDA { return levels[c * stride + level_of(value, 255)]; });
    }
    case Op::kPillowSaturation:
      return pixels.each([&](float& red, float& green, float& blue, int) TR_LAMBDA {
        const float gray = pillow_luma(red, green, blue);
        red = gray + a * (red - gray);
        green = gray + a * (green - gray);
        blue = gray + a * (blue - gray);
      });
    case Op::kGray:
      return pixels.each([](float& red, float& green, float& blue, int)
                             TR_LAMBDA { red = green = blue = luma(red, green, blue); });
    case Op::kSaturation:
      return pixels.each([&](float& red, float& green, float& blue, int) TR_LAMBDA {
        const float exact = luma(red, green, blue), gray = (white == 1 ? exact : floorf(exact)) * b;
        red = red * a + gray;
        green = green * a + gray;
        blue = blue * a + gray;
      });
    case Op::kHsv: {
      const float gain = step.numbers[2], offset = step.numbers[3];
      pixels.each([&](float& red, float& green, float& blue, int) TR_LAMBDA { change_hsv(red, green, blue, a, b); });
      return pixels.map([&](float value, int, int) TR_LAMBDA { return value * gain + offset; });
    }
    case Op::kGamma: {
      const float to_unit = 1 / white;
      return pixels.map([&](float value, int, int)
                            TR_LAMBDA { return (a == 0 ? 1 : exp2f(a * log2f(greater(value * to_unit, 0.f)))) * b; });
    }
    case Op::kPosterize: {
      const float back = 1 / a;
      return pixels.map([&](float value, int, int) TR_LAMBDA { return clamp(floorf(value * a), 0.f, b) * back; });
    }
    case Op::kSolarize:
      return pixels.map([&](float value, int, int) TR_LAMBDA { return value >= a ? white - value : value; });
    case Op::kPermute: {
      const float c = step.numbers[2];
      return pixels.each([&](float& red, float& green, float& blue, int) TR_LAMBDA {
        const float first = red, second = green, third = blue;
        red = a == 0 ? first : a == 1 ? second : third;
        green = b == 0 ? first : b == 1 ? second : third;
        blue = c == 0 ? first : c == 1 ? second : third;
      });
    }
    default:
      return;
  }
}

template <int kCount>
TR_INLINE void composite(const Step& step, const Image& other, const float* tables, Pixels<kCount>& pixels) {
  const int32_t y = pixels.y, x = pixels.x;
  Rect box{};
  if (step.op != Op::kBlend) {
    box = step.region.box;
    if (y < box.top || y >= box.bottom() || x + kCount <= box.left || x >= box.right()) return;
  }
  if (step.op == Op::kPatch) {
    const float* row = tables + step.table.first + (y - box.top) * box.width;
    const uint32_t stride = step.table.channel_stride;
    return pixels.map([&](float value, int c, int i)
                          TR_LAMBDA { return box.contains(y, x + i) ? row[c * stride + (x + i - box.left)] : value; });
  }
  Pixels<kCount> layer{{}, y, x};
  if (step.op == Op::kErase) {
    layer.map([&](float, int c, int) TR_LAMBDA { return step.region.values[c]; });
  } else if (step.op == Op::kEraseWithNoise) {
    const uint32_t seed = step.seed;
    layer.map([&](float, int c, int i) TR_LAMBDA { return normal(hash_at(seed, y, x + i), c); });
  } else {
    load(other, layer);
  }
  if (step.op == Op::kBlend) {
    const float own = step.numbers[0], others = step.numbers[1];
    pixels.map([&](float value, int c, int i) TR_LAMBDA { return value * own + layer.values[c][i] * others; });
  } else {
    pixels.map([&](float value, int c, int i)
                   TR_LAMBDA { return box.contains(y, x + i) ? layer.values[c][i] : value; });
  }
}

template <int kCount>
TR_INLINE void add_effect(const Step& step, Pixels<kCount>& pixels) {
  const float a = step.numbers[0], b = step.numbers[1], c = step.numbers[2], d = step.numbers[3], white = step.white;
  const int32_t y = pixels.y, x = pixels.x;
  const uint32_t seed = step.seed;
  const auto toward = [](float& red, float& green, float& blue, float target, float share) TR_LAMBDA {
    red += share * (target - red);
    green += share * (target - green);
    blue += share * (target - blue);
  };
  switch (step.op) {
    case Op::kVignette:
      return pixels.each([&](float& red, float& green, float& blue, int i) TR_LAMBDA {
        const float down = float(y) - b, across = float(x + i) - c, factor = expf(a * (down * down + across * across));
        red *= factor;
        green *= factor;
        blue *= factor;
      });
    case Op::kGaussianNoise:
      return pixels.map([&](float value, int channel, int i) TR_LAMBDA {
        const float noise = a + b * normal(hash_at(seed, y, x + i), channel);
        return value + (white == 1 ? noise : truncf(noise));
      });
    case Op::kUniformNoise:
      return pixels.each([&](float& red, float& green, float& blue, int i)
                             TR_LAMBDA { red = green = blue = a * (2 * uniform(hash_at(seed, y, x + i)) - 1); });
    case Op::kSaltAndPepper:
      return pixels.map([&](float value, int, int i) TR_LAMBDA {
        const float drawn = uniform(hash_at(seed, y, x + i));
        return drawn < b ? c : drawn < a ? d : value;
      });
    case Op::kSnow:
      return pixels.each([&](float& red, float& green, float& blue, int i)
                             TR_LAMBDA { toward(red, green, blue, white, snow_at(seed, a, y, x + i)); });
    case Op::kRain: {
      const float opacity = step.numbers[4], streak = step.numbers[5];
      return pixels.each([&](float& red, float& green, float& blue, int i) TR_LAMBDA {
        toward(red, green, blue, is_rainy(seed, a, b, c, d, y, x + i) ? streak : 0, opacity);
      });
    }
    case Op::kFog:
      return pixels.each([&](float& red, float& green, float& blue, int i) TR_LAMBDA {
        toward(red, green, blue, d, clamp(a + fog_at(seed, float(y) * c, float(x + i) * c), 0.f, 1.f));
        toward(red, green, blue, luma(red, green, blue), b);
      });
    default:
      return;
  }
}

// A warp or a filter has been done by now, but not yet rounded.
template <bool kOnlyLight = false, int kCount>
TR_INLINE void run_steps(const Batch& batch, const Stage& stage, Pixels<kCount>& pixels) {
  const Step* steps = batch.steps + stage.first_step;
  const uint32_t count = stage.steps;
  TR_NO_UNROLL
  for (uint32_t number = 0; number < count; ++number) {
    const Step& step = steps[number];
    if (kOnlyLight && !is_light(step.op)) continue;  // Which lets the compiler drop all the others.
    if (step.op <= Op::kPermute) {
      change_colors(step, batch.summaries + stage.first_summary, batch.weights, pixels);
    } else if (step.op >= Op::kErase && step.op <= Op::kBlend) {
      composite(step, stage.other, batch.weights, pixels);
    } else {
      add_effect(step, pixels);
    }
    const float white = step.white;
    if (step.clamps) pixels.map([&](float value, int, int) TR_LAMBDA { return clamp(value, 0.f, white); });
    round_all(step.rounding, pixels);
  }
}

}  // namespace torch_rocal::augment
