// The stages that start with a filter.
//
// A tile and its surroundings go to shared memory, are filtered along the rows into a second buffer there, and down
// the columns into registers. A filter too long for that is a sum of shorter ones, so any length fits.
#include "common/augment/filter.h"
#include "hip/augment/tiles.h"

namespace torch_rocal::augment {
namespace {

// The most taps that are taken at once. With the lesser count, two blocks fit in the 64 KiB of an MI300's compute unit.
constexpr int kFewTaps = 7, kManyTaps = 25;
constexpr int kLoadersAcross = 64;

using Quad = Run<float, kQuad>;

template <int kMaxTaps>
struct Shared {
  static constexpr int kPatchSide = kTileSide + kMaxTaps - 1;
  static_assert(kPatchSide <= kLoadersAcross);

  Quad rows[kChannels][kPatchSide][kQuadsAcross];
  float patch[kChannels][kPatchSide][kPatchSide + 1];  // An odd width keeps the quads of four rows in different banks.
};
static_assert(2 * sizeof(Shared<kFewTaps>) <= kMaxSharedBytes);

// Some of a filter's taps along one axis.
struct Part {
  const float* weights;
  int32_t taps;
  int32_t start;  // The first source index that the tile reads.

  TR_DEVICE int32_t reach() const { return kTileSide + taps - 1; }
};

template <class T, int kMaxTaps>
TR_DEVICE void load_patch(Shared<kMaxTaps>& shared, const Image& source, bool reflects, const Part& down,
                          const Part& across) {
  const int32_t column = threadIdx.x % kLoadersAcross, height = source.height;
  if (column >= across.reach()) return;
  const T* top = address<T>(source, 0, folded(across.start + column, source.width, reflects));
  const int32_t stride = source.strides[kDown];
  const int64_t second = channel_offset(source, 1), third = channel_offset(source, 2);
  constexpr int kRowsAtOnce = 3, kStep = kThreads / kLoadersAcross;  // Their loads wait together.
  TR_NO_UNROLL
  for (int32_t first = threadIdx.x / kLoadersAcross; first < down.reach(); first += kRowsAtOnce * kStep) {
    T samples[kRowsAtOnce][kChannels];
    TR_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const T* at = top + folded(down.start + lesser(first + i * kStep, down.reach() - 1), height, reflects) * stride;
      samples[i][0] = at[0];
      samples[i][1] = at[second];
      samples[i][2] = at[third];
    }
    TR_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (first + i * kStep >= down.reach()) break;
      TR_UNROLL
      for (int c = 0; c < kChannels; ++c) shared.patch[c][first + i * kStep][column] = samples[i][c].get();
    }
  }
}

// Each thread slides a window of a quad along a row of a channel, so that a tap costs it one load.
template <int kMaxTaps>
TR_DEVICE void filter_rows(Shared<kMaxTaps>& shared, int32_t channels, const Part& down, const Part& across) {
  const uint32_t quad = threadIdx.x % kQuadsAcross, rows = down.reach();
  TR_NO_UNROLL
  for (uint32_t line = threadIdx.x / kQuadsAcross; line < channels * rows; line += kTileSide) {
    const uint32_t c = (line >= rows) + (line >= 2 * rows), row = line - c * rows;
    const float* from = &shared.patch[c][row][quad * kQuad];
    float window[kQuad] = {from[0], from[1], from[2], 0};
    Quad sums{};
    TR_NO_UNROLL
    for (int32_t first = 0; first < across.taps; first += kQuad) {
      TR_UNROLL
      for (int turn = 0; turn < kQuad; ++turn) {
        if (first + turn >= across.taps) break;
        const float weight = across.weights[first + turn];
        window[(turn + kQuad - 1) % kQuad] = from[first + turn + kQuad - 1];
        TR_UNROLL
        for (int i = 0; i < kQuad; ++i) sums.samples[i] = fmaf(weight, window[(turn + i) % kQuad], sums.samples[i]);
      }
    }
    shared.rows[c][row][quad] = sums;
  }
}

template <int kMaxTaps>
TR_DEVICE void filter_columns(const Shared<kMaxTaps>& shared, int32_t channels, const Part& down, Pixels<kQuad>& sums) {
  const uint32_t quad = threadIdx.x % kQuadsAcross, row = threadIdx.x / kQuadsAcross;
  TR_NO_UNROLL
  for (int32_t tap = 0; tap < down.taps; ++tap) {
    const float weight = down.weights[tap];
    TR_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const Quad from = shared.rows[lesser(c, channels - 1)][row + tap][quad];
      TR_UNROLL
      for (int i = 0; i < kQuad; ++i) sums.values[c][i] = fmaf(weight, from.samples[i], sums.values[c][i]);
    }
  }
}

template <int kMaxTaps>
__global__ void __launch_bounds__(kThreads, 3) filter_kernel(Batch batch, Tasks tasks) {
  auto& shared = shared_memory<Shared<kMaxTaps>>();
  make_tiles(batch, tasks, [&](const Stage& stage, Pixels<kQuad>& quad) TR_LAMBDA {
    const Step& step = batch.steps[stage.first_step];
    const FilterArguments filter = step.filter;
    const auto part = [&](int axis, int32_t place, int32_t first) TR_LAMBDA {
      return Part{batch.weights + filter.weights[axis] + first, lesser(filter.taps[axis] - first, kMaxTaps),
                  place / kTileSide * kTileSide - filter.taps[axis] / 2 + first};
    };
    TR_NO_UNROLL
    for (int32_t row = 0; row < filter.taps[kDown]; row += kMaxTaps) {
      TR_NO_UNROLL
      for (int32_t column = 0; column < filter.taps[kAcross]; column += kMaxTaps) {
        const Part down = part(kDown, quad.y, row), across = part(kAcross, quad.x, column);
        with_type(stage.source.type, [&](auto type) TR_LAMBDA {
          load_patch<decltype(type)>(shared, stage.source, filter.reflects, down, across);
        });
        __syncthreads();
        filter_rows(shared, stage.source.channels, down, across);
        __syncthreads();
        filter_columns(shared, stage.source.channels, down, quad);
      }
    }
    if (!lies_in(stage.output, quad)) return false;
    if (step.op == Op::kSharpen) sharpen(stage.source, step, quad);
    return true;
  });
}

}  // namespace

void run_filters(const Batch& batch, const Tasks& tasks, int32_t most_taps, hipStream_t stream) {
  if (most_taps <= kFewTaps) {
    launch(filter_kernel<kFewTaps>, tasks.count, kThreads, sizeof(Shared<kFewTaps>), stream, batch, tasks);
  } else {
    launch(filter_kernel<kManyTaps>, tasks.count, kThreads, sizeof(Shared<kManyTaps>), stream, batch, tasks);
  }
}

}  // namespace torch_rocal::augment
