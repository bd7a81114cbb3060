// The CPU back end: one thread takes an image through all of its stages, a row at a time.
#include <optional>
#include <utility>

#include "common/augment/filter.h"
#include "common/augment/pillow.h"
#include "common/augment/summary.h"
#include "common/augment/warp.h"
#include "host/augment/planner.h"

namespace torch_rocal::augment {
namespace {

constexpr int kRun = 32;
using Row = Pixels<kRun>;

// Not inlined, since it is large and has several callers.
__attribute__((noinline)) void read(const Image& image, Row& pixels) { load(image, pixels); }

template <class Function>
void for_each_run(const Image& image, Function function) {
  Row pixels{};
  for (pixels.y = 0; pixels.y < image.height; ++pixels.y) {
    for (pixels.x = 0; pixels.x < image.width; pixels.x += kRun) function(pixels);
  }
}

void summarize(const Image& source, Step& step, Summary& summary) {
  summary = {no_totals(), {}, {}};
  for_each_run(source, [&](Row& pixels) {
    read(source, pixels);
    tally(step.op, source, pixels, summary.totals, [&](int c, int32_t level) { ++summary.counts[c][level]; });
  });
  for (int c = 0; c < kChannels; ++c)
    conclude(step, source, summary.totals, summary.counts[c], c, summary.equalized[c]);
}

// Filters each source row once, and keeps those that the present output row needs.
class Filter {
 public:
  Filter(const Image& source, const FilterArguments& filter, const float* weights)
      : source_(source),
        filter_(filter),
        weights_(weights),
        pitch_(round_up(source.width, kRun)),
        slots_(lesser(filter.taps[kDown], source.height)),
        held_(slots_, -1),
        rows_(slots_ * kChannels * pitch_),
        padded_(kChannels * (pitch_ + filter.taps[kAcross])),
        taps_(filter.taps[kDown]) {}

  void get(Row& pixels) {
    for (int32_t tap = 0; pixels.x == 0 && tap < filter_.taps[kDown]; ++tap) {
      taps_[tap] = row(folded(pixels.y + tap - filter_.taps[kDown] / 2, source_.height, filter_.reflects));
    }
    for (int c = 0; c < kChannels; ++c) {
      const int64_t start = lesser(c, source_.channels - 1) * pitch_ + pixels.x;
      convolve(kDown, pixels.values[c], [&](int32_t tap) { return taps_[tap] + start; });
    }
  }

 private:
  template <class From>
  void convolve(int axis, float* output, From from) const {
    float sums[kRun] = {};
    for (int32_t tap = 0; tap < filter_.taps[axis]; ++tap) {
      const float weight = weights_[filter_.weights[axis] + tap], *values = from(tap);
      for (int i = 0; i < kRun; ++i) sums[i] += weight * values[i];
    }
    std::copy(sums, sums + kRun, output);
  }

  // The rows that one output row needs are neighbours, so no two of them share a slot.
  const float* row(int32_t y) {
    float* filtered = rows_.data() + y % slots_ * kChannels * pitch_;
    if (std::exchange(held_[y % slots_], y) == y) return filtered;
    const int32_t radius = filter_.taps[kAcross] / 2, width = source_.width;
    const auto line = [&](int c) { return padded_.data() + c * (padded_.size() / kChannels) + radius; };
    for (Row pixels{{}, y, 0}; pixels.x < width; pixels.x += kRun) {
      read(source_, pixels);
      for (int c = 0; c < kChannels; ++c) std::copy_n(pixels.values[c], kRun, line(c) + pixels.x);
    }
    for (int c = 0; c < source_.channels; ++c) {
      for (int32_t i = 1; i <= radius; ++i) {
        for (const int32_t x : {-i, width - 1 + i}) line(c)[x] = line(c)[folded(x, width, filter_.reflects)];
      }
      for (int32_t x = 0; x < width; x += kRun) {
        convolve(kAcross, filtered + c * pitch_ + x, [&](int32_t tap) { return line(c) + x + tap - radius; });
      }
    }
    return filtered;
  }

  const Image& source_;
  const FilterArguments& filter_;
  const float* weights_;
  const int64_t pitch_, slots_;
  std::vector<int32_t> held_;
  std::vector<float> rows_, padded_;
  std::vector<const float*> taps_;
};

// Pillow's filters read each level of a uint8 image many times, which takes vectors only where a row's are adjacent.
Image in_planes(const Image& source, Buffer& memory) {
  Image planes = scratch_image({source.height, source.width}, source.channels, source.type);
  memory.resize(scratch_bytes_of(planes));
  planes.origin = memory.data();
  for_each_run(source, [&](Row& pixels) { read(source, pixels), store(planes, pixels); });
  return planes;
}

void run_stage(Plan& plan, Stage stage) {
  Summary summary;
  const Batch batch{nullptr, plan.steps.data(), plan.weights.data(), &summary};
  Step* first = batch.steps + stage.first_step;
  const Family family = stage.steps == 0 ? kPlain : family_of(first->op);
  stage.first_summary = 0;
  if (stage.summaries != 0) summarize(stage.source, *first, summary);
  Buffer planes;
  if (family == kPillow && (first->op == Op::kKernel || first->op == Op::kBoxPass) &&
      stage.source.strides[kAcross] != 1)
    stage.source = in_planes(stage.source, planes);
  std::optional<Filter> filter;
  if (family == kFilter) filter.emplace(stage.source, first->filter, batch.weights);
  for_each_run(stage.output, [&](Row& pixels) {
    if (family == kPlain) read(stage.source, pixels);
    if (family == kWarp) load_warped(stage, *first, pixels);
    if (family == kPillow) load_as_pillow(stage, *first, batch.weights, pixels);
    if (family == kFilter) filter->get(pixels);
    if (family == kFilter && first->op == Op::kSharpen) sharpen(stage.source, *first, pixels);
    run_steps(batch, stage, pixels);
    store(stage.output, pixels);
  });
}

}  // namespace

void run_on_cpu(Plan& plan, const Program& program) {
  thread_local Buffer scratch;
  scratch.resize(program.scratch_bytes);
  plan.bind(program, scratch.data());
  for (uint32_t i = 0; i < program.stages; ++i) run_stage(plan, plan.stages[program.first_stage + i]);
  scratch.reset();
}

}  // namespace torch_rocal::augment
