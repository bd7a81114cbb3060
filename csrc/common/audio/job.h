// The operations on sounds. Each fills a padded batch, and gives any one of its values without regard to the others.
#pragma once

#include "common/audio/sinc.h"
#include "common/augment/noise.h"

namespace torch_rocal::audio {

constexpr int64_t kMaxValues = kMaxPixels;  // Of one sound, in all its channels.

// A dense (count, channels, width) output. All pointers here are to the memory of the device that does the work.
struct Output {
  float* values;
  int64_t count, channels, width;

  TR_INLINE float* line(int64_t sound, int64_t channel) const { return values + (sound * channels + channel) * width; }
};

// Where a decoded sound lies in a buffer. Its channels are interleaved.
struct Packed {
  int64_t offset;  // In bytes.
  int64_t length, channels;
  int64_t value_bytes;  // 2 for int16, 4 for float.
};

struct Unpacking {
  Output output;
  const Packed* rows;
  const uint8_t* source;

  TR_INLINE float value(const Packed& row, int64_t, int64_t channel, int64_t time) const {
    if (time >= row.length || channel >= row.channels) return 0;
    const int64_t at = time * row.channels + channel;
    const uint8_t* start = source + row.offset;
    if (row.value_bytes == sizeof(float)) return reinterpret_cast<const float*>(start)[at];
    return float(reinterpret_cast<const int16_t*>(start)[at]) * 0x1p-15f;
  }
};

// Each `from` values of a sound become `to` values. Whole numbers, so that no position drifts however long it is.
struct Ratio {
  int64_t length, channels, from, to;

  TR_INLINE int64_t new_length() const { return ceil_div(length * to, from); }
};

struct Resampling {
  Output output;
  const Ratio* rows;
  const float* source;  // With the output's count and channels.
  int64_t source_width;
  float lobes, rolloff;

  TR_INLINE const float* source_line(int64_t sound, int64_t channel) const {
    return source + (sound * output.channels + channel) * source_width;
  }

  TR_INLINE Sinc filter(const Ratio& row) const {
    return Sinc(rolloff * lesser(float(row.to) / float(row.from), 1.f), lobes, row.length);
  }

  TR_INLINE float value(const Ratio& row, int64_t sound, int64_t channel, int64_t time) const {
    if (time * row.from >= row.length * row.to || channel >= row.channels) return 0;
    const float* line = source_line(sound, channel);
    if (row.from == row.to) return line[time];
    const Sinc sinc = filter(row);
    const int64_t whole = time * row.from / row.to;
    const float part = float(time * row.from - whole * row.to) / float(row.to);
    const int32_t last = int32_t(lesser<int64_t>(sinc.reach + 1, row.length - 1 - whole));
    float sum = 0;
    for (int32_t tap = -int32_t(lesser<int64_t>(sinc.reach, whole)); tap <= last; ++tap) {
      sum += line[whole + tap] * sinc.weight(float(tap) - part);
    }
    return sum;
  }
};

struct Seeded {
  int64_t length, channels, seed;
};

// Standard normal values, each a function of its sound's seed and its own place.
struct Noise {
  Output output;
  const Seeded* rows;

  TR_INLINE float value(const Seeded& row, int64_t, int64_t channel, int64_t time) const {
    if (time >= row.length || channel >= row.channels) return 0;
    return augment::normal(augment::hash_at(uint32_t(row.seed), int32_t(channel), int32_t(time)), 0);
  }
};

}  // namespace torch_rocal::audio
