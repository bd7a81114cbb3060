#include "host/audio/cpu.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "host/pool.h"

namespace torch_rocal::audio {
namespace {

constexpr int64_t kRunValues = 64 << 10;

// Calls `fill(sound, channel, first, end)` for runs that cover the output.
template <class Fill>
void for_each_run(const Output& output, const Fill& fill) {
  const int64_t runs = ceil_div(output.width, kRunValues);
  if (output.count * output.channels * runs == 0) return;
  parallel_for(output.count * output.channels * runs, [&](int64_t task) {
    const int64_t line = task / runs, first = task % runs * kRunValues;
    fill(line / output.channels, line % output.channels, first, lesser(first + kRunValues, output.width));
  });
}

template <class Job>
void fill_run(const Job job, int64_t sound, int64_t channel, int64_t first, int64_t end) {
  const auto row = job.rows[sound];
  float* line = job.output.line(sound, channel);
  for (int64_t time = first; time < end; ++time) line[time] = job.value(row, sound, channel, time);
}

// In several sums, which the compiler may keep in one vector.
float dot(const float* a, const float* b, int64_t count) {
  constexpr int kLanes = 8;
  float sums[kLanes] = {}, total = 0;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) total += a[i] * b[i];
  return std::accumulate(sums, sums + kLanes, total);
}

// Outputs that lie a period apart have the same weights, which are computed once for them all.
void resample_run(const Resampling& job, int64_t sound, int64_t channel, int64_t first, int64_t end) {
  const Ratio row = job.rows[sound];
  if (row.from == row.to || channel >= row.channels) return fill_run(job, sound, channel, first, end);
  const int64_t own_end = clamp(row.new_length(), first, end), period = row.to / std::gcd(row.from, row.to);
  const int64_t stride = period * row.from / row.to;
  const float* source = job.source_line(sound, channel);
  float* line = job.output.line(sound, channel);
  const Sinc sinc = job.filter(row);
  const int32_t taps = 2 * sinc.reach + 2;
  std::vector<float> weights(taps);
  for (int64_t phase = first; phase < lesser(first + period, own_end); ++phase) {
    const float part = float(phase * row.from % row.to) / float(row.to);
    for (int32_t i = 0; i < taps; ++i) weights[i] = sinc.weight(float(i - sinc.reach) - part);
    int64_t start = phase * row.from / row.to - sinc.reach;
    for (int64_t time = phase; time < own_end; time += period, start += stride) {
      const int64_t skipped = greater<int64_t>(-start, 0), stop = lesser<int64_t>(taps, row.length - start);
      line[time] = dot(source + (start + skipped), weights.data() + skipped, stop - skipped);
    }
  }
  std::fill(line + own_end, line + end, 0.f);
}

}  // namespace

void fill_on_cpu(const Unpacking& job) {
  for_each_run(job.output, [&](auto... run) { fill_run(job, run...); });
}

void fill_on_cpu(const Resampling& job) {
  for_each_run(job.output, [&](auto... run) { resample_run(job, run...); });
}

void fill_on_cpu(const Noise& job) {
  for_each_run(job.output, [&](auto... run) { fill_run(job, run...); });
}

}  // namespace torch_rocal::audio
