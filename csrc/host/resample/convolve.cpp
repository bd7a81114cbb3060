// The CPU back end's fused pass. One thread makes one image, a row at a time. Colour pixels have four lanes here, so
// that the pass across takes a pixel to a vector, and the pass down a run of the row.
#include <optional>
#include <type_traits>

#include "host/resample/paired.h"
#include "host/resample/planner.h"
#include "host/resample/views.h"

namespace torch_rocal::resample {
namespace {

// Rows between the passes have room for a multiple of this many pixels.
constexpr int64_t kRowMultiple = 4;

// The taps and weights of every output along one axis. Taps count from the first input that any output needs.
template <class Sample>
struct Weights {
  using Sum = typename Arithmetic<Sample>::Sum;

  Weights(const Plan& plan, const Axis& axis)
      : inputs(reach(axis, plan.filter, plan.padding)), taps(axis.output.length) {
    const AxisFilter filter(axis, plan.filter);
    stride = filter.max_taps();
    values.resize(taps.size() * stride);
    for (int32_t i = 0; i < axis.output.length; ++i) {
      const int32_t index = resized_index(axis, plan.padding, i);
      taps[i] = filter.taps(index);
      filter.weigh<Sample>(index, taps[i], values.data() + i * stride, 1);
      if (index == kFill) {
        fills.push_back(i);
      } else {
        taps[i].first -= inputs.first;
      }
    }
#ifdef __AVX2__
    if constexpr (std::is_same_v<Sample, uint8_t>)
      paired = PairedWeights::of(taps, values.data(), stride, inputs.count);
#endif
  }

  const Sum* of(int32_t output) const { return values.data() + output * stride; }

  // Whether each output is the input of its number.
  bool copies() const {
    for (size_t i = 0; i < taps.size(); ++i) {
      if (taps[i].count != 1 || taps[i].first != int32_t(i)) return false;
    }
    return true;
  }

  Taps inputs;
  std::vector<Taps> taps;
  std::vector<int32_t> fills;  // The outputs that are padding.
  std::vector<Sum> values;
  int64_t stride;
#ifdef __AVX2__
  std::optional<PairedWeights> paired;
#endif
};

template <class Sample>
struct Rows {
  const Sample* first;
  int64_t stride;

  const Sample* operator[](int64_t y) const { return first + y * stride; }
};

template <class Sample, int kLanes>
void row_across(const Weights<Sample>& weights, const Sample* in, Sample* __restrict out) {
  using Math = Arithmetic<Sample>;
  const Taps* all_taps = weights.taps.data();
  const auto* factors = weights.values.data();
  for (const Taps* end = all_taps + weights.taps.size(); all_taps != end; out += kLanes, factors += weights.stride) {
    const Taps taps = *all_taps++;
    const Sample* pixels = in + int64_t{taps.first} * kLanes;
    typename Math::Sum sums[kLanes];
    std::fill_n(sums, kLanes, Math::kZero);
    for (int32_t tap = 0; tap < taps.count; ++tap) {
      for (int c = 0; c < kLanes; ++c) sums[c] += pixels[tap * kLanes + c] * factors[tap];
    }
    for (int c = 0; c < kLanes; ++c) out[c] = Sample(Math::finish(sums[c]));
  }
}

// Makes `count` rows, `stride` apart.
template <class Sample, int kLanes>
void pass_across(const Weights<Sample>& weights, Rows<Sample> rows, int64_t count, Sample* out, int64_t stride) {
#ifdef __AVX2__
  static_assert(kRowMultiple % PairedWeights::kOutputsAtOnce == 0);
  if constexpr (std::is_same_v<Sample, uint8_t> && kLanes == PairedWeights::kPixelBytes) {
    if (weights.paired) {
      for (int64_t y = 0; y < count; y += 2) {
        const int64_t next = lesser(y + 1, count - 1);
        weights.paired->pass_across({rows[y], rows[next]}, {out + y * stride, out + next * stride});
      }
      return;
    }
  }
#endif
  for (int64_t y = 0; y < count; ++y) row_across<Sample, kLanes>(weights, rows[y], out + y * stride);
}

// Makes `count` samples of the row `y`.
template <class Sample>
void pass_down(const Weights<Sample>& weights, int32_t y, Rows<Sample> rows, int64_t count, Sample* __restrict out) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<Sample, uint8_t>) {
    if (weights.paired && count >= PairedWeights::kSamplesAtOnce) {
      return weights.paired->pass_down(y, rows.first, rows.stride, count, out);
    }
  }
#endif
  using Math = Arithmetic<Sample>;
  constexpr int64_t kRun = 1024;
  const Taps taps = weights.taps[y];
  for (int64_t begin = 0; begin < count; begin += kRun) {
    const int64_t length = lesser(kRun, count - begin);
    typename Math::Sum sums[kRun];
    std::fill_n(sums, length, Math::kZero);
    for (int32_t tap = 0; tap < taps.count; ++tap) {
      const Sample* in = rows[taps.first + tap] + begin;
      const auto factor = weights.of(y)[tap];
      for (int64_t i = 0; i < length; ++i) sums[i] += in[i] * factor;
    }
    for (int64_t i = 0; i < length; ++i) out[begin + i] = Sample(Math::finish(sums[i]));
  }
}

template <class Sample, int kChannels>
class Resampler {
  static constexpr int kLanes = kChannels == 1 ? 1 : 4;

 public:
  Resampler(const Plan& plan, const ImageJob& image, const uint32_t* levels)
      : plan_(plan),
        image_(image),
        levels_(levels),
        down_(plan, image.axes[kDown].axis),
        across_(plan, image.axes[kAcross].axis),
        width_(across_.taps.size()) {}

  void run(const Sample* source, void* output) {
    thread_local Buffer gathered, between;
    constexpr int32_t kRowsAtOnce = 2;
    const int64_t pitch = round_up(width_, kRowMultiple) * kLanes,
                  input_samples = int64_t{across_.inputs.count} * kLanes;
    const bool across_first = image_.first_axis == kAcross;
    const Rows<Sample> inputs = source_rows(source, gathered);
    if (down_.copies() && across_.copies()) {
      for (int32_t y = 0; y < down_.inputs.count; ++y) store_row(inputs[y], y, output);
      return;
    }
    between.reset();
    between.add<Sample>(kRowsAtOnce * pitch +
                        (across_first ? down_.inputs.count * pitch : kRowsAtOnce * input_samples));
    Sample *done = reinterpret_cast<Sample*>(between.data()), *half_done = done + kRowsAtOnce * pitch;

    if (across_first) pass_across<Sample, kLanes>(across_, inputs, down_.inputs.count, half_done, pitch);
    for (int32_t top = 0, height = int32_t(down_.taps.size()); top < height; top += kRowsAtOnce) {
      const int32_t count = lesser(kRowsAtOnce, height - top);
      if (across_first) {
        for (int32_t i = 0; i < count; ++i)
          pass_down(down_, top + i, {half_done, pitch}, width_ * kLanes, done + i * pitch);
      } else {
        for (int32_t i = 0; i < count; ++i)
          pass_down(down_, top + i, inputs, input_samples, half_done + i * input_samples);
        pass_across<Sample, kLanes>(across_, {half_done, input_samples}, count, done, pitch);
      }
      for (int32_t i = 0; i < count; ++i) finish(done + i * pitch, top + i, output);
    }
  }

 private:
  // The inputs that are needed, where they are if they have the right layout.
  Rows<Sample> source_rows(const Sample* source, Buffer& gathered) const {
    const Placement from = image_.source;
    source += from.offset + down_.inputs.first * from.strides[kDown] + across_.inputs.first * from.strides[kAcross];
    if (from.strides[kAcross] == kLanes && (kChannels == 1 || image_.packed)) return {source, from.strides[kDown]};

    const int64_t height = down_.inputs.count, width = across_.inputs.count;
    gathered.reset();
    gathered.add<Sample>(height * width * kLanes);
    Sample* const first = reinterpret_cast<Sample*>(gathered.data());
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        const Sample* pixel = source + y * from.strides[kDown] + x * from.strides[kAcross];
        Sample* out = first + (y * width + x) * kLanes;
        for (int c = 0; c < kLanes; ++c) out[c] = c < kChannels ? pixel[c * from.channel_stride] : 0;
      }
    }
    return {first, width * kLanes};
  }

  void fill(Sample* row, int64_t x) const {
    for (int c = 0; c < kChannels; ++c) row[x * kLanes + c] = Sample(plan_.fill[c]);
  }

  void finish(Sample* row, int32_t y, void* output) const {
    for (int64_t x = 0; down_.taps[y].count == 0 && x < width_; ++x) fill(row, x);
    for (const int32_t x : across_.fills) fill(row, x);
    store_row(row, y, output);
  }

  void store_row(const Sample* row, int32_t y, void* output) const {
    if constexpr (std::is_same_v<Sample, float>) {
      store(row, y, static_cast<float*>(output));
    } else if (plan_.output_bytes == 4) {
      store(row, y, static_cast<uint32_t*>(output));
    } else if (plan_.output_bytes == 2) {
      store(row, y, static_cast<uint16_t*>(output));
    } else if (splits_words_) {
      split_words(row, y, static_cast<uint8_t*>(output));
    } else {
      store(row, y, static_cast<uint8_t*>(output));
    }
  }

  // Whether colour pixels go into planes as they are.
  bool splits_words() const {
    if (kLanes != 4 || plan_.floating || plan_.output_bytes != 1 || image_.output.strides[kAcross] != 1) return false;
    for (uint32_t i = 0; i < kChannels * kLevels; ++i) {
      if (uint8_t(levels_[i]) != i % kLevels) return false;
    }
    return true;
  }

  // With no table to look into, this runs in vectors.
  void split_words(const uint8_t* row, int64_t y, uint8_t* output) const {
    const Placement to = image_.output;
    const int64_t width = width_;
    uint8_t* out = output + to.offset + y * to.strides[kDown];
#pragma GCC ivdep
    for (int64_t x = 0; x < width; ++x) {
      TR_UNROLL
      for (int c = 0; c < kChannels; ++c) out[c * to.channel_stride + x] = row[x * kLanes + c];
    }
  }

  template <class Output>
  void store(const Sample* row, int64_t y, Output* output) const {
    const Placement to = image_.output;
    const uint32_t* const levels = levels_;
    Output* out = output + to.offset + y * to.strides[kDown];
    for (const Sample* end = row + width_ * kLanes; row != end; row += kLanes, out += to.strides[kAcross]) {
      TR_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        if constexpr (std::is_same_v<Sample, float>) {
          out[c * to.channel_stride] = row[c];
        } else {
          out[c * to.channel_stride] = Output(levels[c * kLevels + row[c]]);
        }
      }
    }
  }

  const Plan& plan_;
  const ImageJob& image_;
  const uint32_t* const levels_;
  const Weights<Sample> down_, across_;
  const int64_t width_;
  const bool splits_words_ = splits_words();
};

template <class Sample>
void run(const Plan& plan, const ImageJob& image, const uint32_t* levels, const void* source, void* output) {
  if (plan.channels == 1) {
    Resampler<Sample, 1>(plan, image, levels).run(static_cast<const Sample*>(source), output);
  } else {
    Resampler<Sample, kMaxChannels>(plan, image, levels).run(static_cast<const Sample*>(source), output);
  }
}

}  // namespace

void resample_on_cpu(const Plan& plan, const ImageJob& image, const uint32_t* levels, const void* source,
                     void* output) {
  (plan.floating ? run<float> : run<uint8_t>)(plan, image, levels, source, output);
}

}  // namespace torch_rocal::resample
