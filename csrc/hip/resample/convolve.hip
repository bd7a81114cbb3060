// The fused pass: both convolutions of a resize, the table of levels (cast and normalise), and the output's layout.
//
// One thread block makes one square tile of the output. The first convolution goes from the source to shared memory,
// and the second from there to sums in registers. However many source lines a tile needs, it takes them a strip at a
// time, so any scale fits. In both passes, and in either order, the lanes of a wave lie along a row.
#include <type_traits>

#include "hip/block.h"
#include "hip/resample/stages.h"

namespace torch_rocal::resample {
namespace {

constexpr int kThreadRows = 4;
constexpr int kThreads = kTileSide * kThreadRows;
constexpr int kOutputs = kTileSide / kThreadRows;  // For each thread, in one column.
constexpr int kStrip = 2 * kTileSide;
constexpr int kSharedTaps = 12;  // Longer filters read their weights from global memory.

// A pixel between the passes.
template <class Sample, int kChannels>
struct Pixel {
  float values[kChannels];

  TR_DEVICE float get(int channel) const { return values[channel]; }
  TR_DEVICE void set(int channel, float value) { values[channel] = value; }
};

template <int kChannels>
struct Pixel<uint8_t, kChannels> {
  uint32_t word;

  TR_DEVICE int32_t get(int channel) const { return __byte_perm(word, 0, 0x4440 + channel); }
  // Only for a channel that is still zero.
  TR_DEVICE void set(int channel, int32_t value) { word |= uint32_t(value) << (8 * channel); }
};

template <int kChannels>
struct alignas(16) Levels {
  uint32_t values[kChannels][kLevels];
};

template <class Sample, int kChannels>
struct Shared {
  Pixel<Sample, kChannels> strip[kStrip * kTileSide];
  Levels<kChannels> levels;
  Taps taps[2][kTileSide];
  typename Arithmetic<Sample>::Sum weights[2][kSharedTaps][kTileSide];
  int32_t begin, end;  // The source lines that the second pass reads.
};

template <class Sample, int kChannels>
class Tile {
  using Math = Arithmetic<Sample>;
  using Sum = typename Math::Sum;
  using Value = Pixel<Sample, kChannels>;
  static constexpr bool kBytes = std::is_same_v<Sample, uint8_t>;

 public:
  TR_DEVICE Tile(const Plan& plan, const uint8_t* workspace, Task task)
      : plan_(plan),
        workspace_(workspace),
        job_(plan.images.items.in(workspace)[task.job]),
        shared_(shared_memory<Shared<Sample, kChannels>>()),
        top_(task.x),
        left_(task.y),
        lane_(threadIdx.x % kTileSide),
        row_(threadIdx.x / kTileSide) {}

  TR_DEVICE void make(const Sample* source, void* output) {
    prepare();
    TR_UNROLL
    for (auto& sums : sums_) clear(sums);
    source += job_.source.offset;
    if (kBytes && kChannels > 1 && job_.packed) {
      has_short_filters() ? convolve_in_order<kBytes, true>(source) : convolve_in_order<kBytes, false>(source);
    } else {
      has_short_filters() ? convolve_in_order<false, true>(source) : convolve_in_order<false, false>(source);
    }
    if (!kBytes || plan_.output_bytes == 4) {
      store(static_cast<std::conditional_t<kBytes, uint32_t, float>*>(output));
    } else if (plan_.output_bytes == 2) {
      store(static_cast<uint16_t*>(output));
    } else {
      store(static_cast<uint8_t*>(output));
    }
  }

 private:
  TR_DEVICE static void clear(Sum (&sums)[kChannels]) {
    TR_UNROLL
    for (Sum& sum : sums) sum = Math::kZero;
  }

  TR_DEVICE static void accumulate(Sum (&sums)[kChannels], Value value, Sum weight) {
    TR_UNROLL
    for (int c = 0; c < kChannels; ++c) sums[c] += value.get(c) * weight;
  }

  TR_DEVICE int32_t corner(int axis) const { return axis == kDown ? top_ : left_; }
  TR_DEVICE int32_t length(int axis) const { return job_.axes[axis].axis.output.length; }

  // Those of the tile's first output, and the distance from one tap's to the next's.
  struct Weights {
    const Sum* first;
    int32_t stride;
  };

  TR_DEVICE Weights global_weights(int axis) const {
    return {reinterpret_cast<const Sum*>(job_.axes[axis].weights.in(workspace_)) + corner(axis), length(axis)};
  }

  template <bool kShort>
  TR_DEVICE Weights weights(int axis) const {
    return kShort ? Weights{shared_.weights[axis][0], kTileSide} : global_weights(axis);
  }

  TR_DEVICE bool has_short_filters() const {
    return greater(job_.axes[kDown].max_taps, job_.axes[kAcross].max_taps) <= kSharedTaps;
  }

  TR_DEVICE void prepare() {
    if (threadIdx.x == 0) {
      shared_.begin = INT32_MAX;
      shared_.end = 0;
    }
    Taps taps{0, 0};
    if (row_ < 2) {
      if (corner(row_) + lane_ < length(row_)) taps = job_.axes[row_].taps.in(workspace_)[corner(row_) + lane_];
      shared_.taps[row_][lane_] = taps;
    }
    const int axis = row_ % 2;
    if (has_short_filters() && corner(axis) + lane_ < length(axis)) {
      const Weights from = global_weights(axis);
      TR_UNROLL
      for (int i = 0; i < kSharedTaps; i += kThreadRows / 2) {
        const int32_t tap = i + row_ / 2;
        if (tap < job_.axes[axis].max_taps) shared_.weights[axis][tap][lane_] = from.first[tap * from.stride + lane_];
      }
    }
    if (kBytes)
      copy_together<kThreads>(shared_.levels, *reinterpret_cast<const Levels<kChannels>*>(plan_.levels.in(workspace_)));
    __syncthreads();
    if (row_ != job_.first_axis && taps.count != 0) {
      atomicMin(&shared_.begin, taps.first);
      atomicMax(&shared_.end, taps.first + taps.count);
    }
    __syncthreads();
  }

  template <bool kPacked>
  TR_DEVICE static Value load(const Sample* at, int64_t channel_stride) {
    if constexpr (kPacked) {
      return {*reinterpret_cast<const uint32_t*>(at)};
    } else {
      Value value{};
      TR_UNROLL
      for (int c = 0; c < kChannels; ++c) value.set(c, at[c * channel_stride]);
      return value;
    }
  }

  // The place in the strip of output number `output` along the first axis, on the strip's line `line`.
  template <int kFirst>
  TR_DEVICE static int32_t place(int32_t output, int32_t line) {
    return kFirst == kAcross ? line * kTileSide + output : output * kStrip + line;
  }

  // The first pass for one output on `kCount` lines, `kStep` apart, which share its weights.
  template <int kFirst, bool kPacked, bool kShort, int kCount, int kStep>
  TR_DEVICE void first_pass(const Sample* strip_source, int32_t lines, int32_t output, int32_t first_line) {
    const Taps taps = shared_.taps[kFirst][output];
    const int64_t tap_stride = job_.source.strides[kFirst], line_stride = job_.source.strides[1 - kFirst];
    const int64_t channel_stride = job_.source.channel_stride;
    const Sample* at[kCount];
    Sum sums[kCount][kChannels];
    TR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      at[i] = strip_source + taps.first * tap_stride + lesser(first_line + i * kStep, lines - 1) * line_stride;
      clear(sums[i]);
    }
    const Weights factors = weights<kShort>(kFirst);
    TR_NO_UNROLL
    for (int32_t tap = 0; tap < taps.count; ++tap) {
      const Sum factor = factors.first[tap * factors.stride + output];
      TR_UNROLL
      for (int i = 0; i < kCount; ++i)
        accumulate(sums[i], load<kPacked>(at[i] + tap * tap_stride, channel_stride), factor);
    }
    TR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      Value value{};
      TR_UNROLL
      for (int c = 0; c < kChannels; ++c) value.set(c, Math::finish(sums[i][c]));
      shared_.strip[place<kFirst>(output, first_line + i * kStep)] = value;
    }
  }

  // Adds the strip's share to `kCount` of the thread's outputs, from number `first` on, which share their taps.
  template <int kFirst, bool kShort, int kCount>
  TR_DEVICE void second_pass(int32_t strip_begin, int32_t lines, int first) {
    constexpr int kSecond = 1 - kFirst;
    const int32_t y = row_ + first * kThreadRows, output = kSecond == kDown ? y : lane_;
    const Taps taps = shared_.taps[kSecond][output];
    const int32_t offset = taps.first - strip_begin;
    const Weights factors = weights<kShort>(kSecond);
    TR_NO_UNROLL
    for (int32_t tap = greater(0, -offset), end = lesser(taps.count, lines - offset); tap < end; ++tap) {
      const Sum factor = factors.first[tap * factors.stride + output];
      TR_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const int32_t other = kSecond == kDown ? lane_ : y + i * kThreadRows;
        accumulate(sums_[first + i], shared_.strip[place<kFirst>(other, offset + tap)], factor);
      }
    }
  }

  template <bool kPacked, bool kShort>
  TR_DEVICE void convolve_in_order(const Sample* source) {
    job_.first_axis == kAcross ? convolve<kAcross, kPacked, kShort>(source) : convolve<kDown, kPacked, kShort>(source);
  }

  template <int kFirst, bool kPacked, bool kShort>
  TR_DEVICE void convolve(const Sample* source) {
    constexpr int kLines = 4;
    const int32_t first = shared_.begin, end = shared_.end;
    TR_NO_UNROLL
    for (int32_t begin = first; begin < end; begin += kStrip) {
      const int32_t lines = lesser(kStrip, end - begin);
      const Sample* strip_source = source + begin * job_.source.strides[1 - kFirst];
      if (begin != first) __syncthreads();
      if (kFirst == kAcross) {
        TR_NO_UNROLL
        for (int32_t line = row_ * kLines; line < lines; line += kThreadRows * kLines) {
          first_pass<kFirst, kPacked, kShort, kLines, 1>(strip_source, lines, lane_, line);
        }
        __syncthreads();
        TR_UNROLL
        for (int i = 0; i < kOutputs; ++i) second_pass<kFirst, kShort, 1>(begin, lines, i);
      } else {
        TR_NO_UNROLL
        for (int32_t y = row_; y < kTileSide; y += kThreadRows) {
          first_pass<kFirst, kPacked, kShort, kStrip / kTileSide, kTileSide>(strip_source, lines, y, lane_);
        }
        __syncthreads();
        second_pass<kFirst, kShort, kOutputs>(begin, lines, 0);
      }
    }
  }

  template <class Output>
  TR_DEVICE void store(Output* output) {
    if (left_ + lane_ >= length(kAcross)) return;
    const Placement to = job_.output;
    const int32_t rows = length(kDown) - top_;
    const bool fill_column = shared_.taps[kAcross][lane_].count == 0;
    output += to.offset + (top_ + row_) * to.strides[kDown] + (left_ + lane_) * to.strides[kAcross];
    TR_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      const int32_t y = row_ + i * kThreadRows;
      if (y >= rows) break;
      const bool fill = fill_column || shared_.taps[kDown][y].count == 0;
      TR_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        const Sum value = fill ? Sum(plan_.fill[c]) : Math::finish(sums_[i][c]);
        Output& sample = output[i * kThreadRows * to.strides[kDown] + c * to.channel_stride];
        if constexpr (kBytes) {
          sample = Output(shared_.levels.values[c][value]);
        } else {
          sample = Output(value);
        }
      }
    }
  }

  const Plan& plan_;
  const uint8_t* workspace_;
  const ImageJob& job_;
  Shared<Sample, kChannels>& shared_;
  const int32_t top_, left_, lane_, row_;
  Sum sums_[kOutputs][kChannels];
};

TR_DEVICE Task tile_task(const Plan& plan, const uint8_t* workspace) {
  if (plan.tiles_across == 0) return plan.tile_tasks.items.in(workspace)[blockIdx.x];
  const uint32_t row = blockIdx.x / plan.tiles_across;
  return {row / plan.tiles_down, row % plan.tiles_down * kTileSide, blockIdx.x % plan.tiles_across * kTileSide};
}

template <class Sample, int kChannels>
__global__ void __launch_bounds__(kThreads)
    convolve_kernel(Plan plan, const uint8_t* __restrict__ workspace, const void* __restrict__ source,
                    void* __restrict__ output) {
  Tile<Sample, kChannels> tile(plan, workspace, tile_task(plan, workspace));
  tile.make(static_cast<const Sample*>(source), output);
}

template <class Sample, int kChannels>
void launch_tiles(const Plan& plan, uint8_t* workspace, const void* source, void* output, hipStream_t stream) {
  launch(convolve_kernel<Sample, kChannels>, plan.tile_tasks.count, kThreads, sizeof(Shared<Sample, kChannels>), stream,
         plan, workspace, source, output);
}

}  // namespace

void convolve_tiles(const Plan& plan, uint8_t* workspace, const void* source, void* output, hipStream_t stream) {
  const auto launcher = plan.channels == 1 ? (plan.floating ? launch_tiles<float, 1> : launch_tiles<uint8_t, 1>)
                                           : (plan.floating ? launch_tiles<float, 3> : launch_tiles<uint8_t, 3>);
  launcher(plan, workspace, source, output, stream);
}

}  // namespace torch_rocal::resample
