#include "host/augment/planner.h"

#include <cmath>

#include "host/errors.h"
#include "host/tasks.h"

namespace torch_rocal::augment {
namespace {

constexpr int64_t kAlignment = 256;

Arrangement arrangement_of(const Operand& operand, const Placement& placement, const Rect& whole, bool is_written) {
  const int bytes = bytes_in(operand.type);
  const int64_t pitch = placement.strides[kAcross], lowest = placement.offset - (pitch == -1 ? kQuad - 1 : 0);
  const uintptr_t first = reinterpret_cast<uintptr_t>(operand.buffer) + uintptr_t(lowest * bytes);
  if ((first & (kQuad * bytes - 1)) != 0 || placement.strides[kDown] % kQuad != 0) return Arrangement::kAny;
  if (operand.channels == 1 || placement.channel_stride % kQuad == 0) {
    if (pitch == 1) return Arrangement::kPlanar;
    if (pitch == -1 && !is_written) return Arrangement::kPlanarBackward;
  }
  if (operand.channels != kChannels || placement.channel_stride != 1) return Arrangement::kAny;
  if (pitch == 3) return Arrangement::kThreeAPixel;
  // Only in a ragged batch is the fourth byte known to be spare.
  const bool has_four = pitch == 4 && bytes == 1 && (operand.is_ragged || !is_written);
  return has_four && is_inside(placement, whole, 4, operand.images.extent) ? Arrangement::kFourAPixel
                                                                           : Arrangement::kAny;
}

Image image_in(const Operand& operand, int64_t index, int64_t sample, bool is_written = false) {
  const auto [height, width] = operand.images.sizes[index];
  check_size(sample, height, width);
  const Placement& placement = operand.images.placements[index];
  const Rect whole{0, 0, int32_t(height), int32_t(width)};
  if (!is_inside(placement, whole, operand.channels, operand.images.extent)) {
    refuse_image(sample, "lies outside its buffer");
  }
  const int64_t down = height > 1 ? placement.strides[kDown] : 0, across = width > 1 ? placement.strides[kAcross] : 0;
  if (std::abs(down) * (height - 1) + std::abs(across) * (width - 1) > INT32_MAX) {
    refuse_image(sample, "is spread too widely in memory; make the batch contiguous");
  }
  return {operand.buffer + placement.offset * bytes_in(operand.type),
          placement.channel_stride,
          {int32_t(down), int32_t(across)},
          whole.height,
          whole.width,
          operand.channels,
          operand.type,
          arrangement_of(operand, placement, whole, is_written)};
}

// Finds an operand's images. One that is laid out like the one before, as in a dense batch, needs few checks.
class Finder {
 public:
  Finder(const Operand* operand, bool is_written) : operand_(operand), is_written_(is_written) {}

  const Image& find(int64_t index, int64_t sample) {
    const Images& images = operand_->images;
    const Placement& placement = images.placements[index];
    const bool is_alike = images.sizes[index] == size_ && placement.strides[kDown] == placement_.strides[kDown] &&
                          placement.strides[kAcross] == placement_.strides[kAcross] &&
                          placement.channel_stride == placement_.channel_stride;
    if (is_alike && placement.offset >= placement_.offset && placement.offset <= last_offset_ &&
        (placement.offset - placement_.offset) % kQuad == 0) {
      image_.origin = operand_->buffer + placement.offset * bytes_in(image_.type);
      return image_;
    }
    image_ = image_in(*operand_, index, sample, is_written_);
    size_ = images.sizes[index], placement_ = placement;
    // With a sample to spare, which four bytes a pixel may touch.
    const int64_t reach = greater<int64_t>(image_.strides[kDown], 0) * (image_.height - 1) +
                          greater<int64_t>(image_.strides[kAcross], 0) * (image_.width - 1) +
                          greater<int64_t>(placement.channel_stride, 0) * (image_.channels - 1) + 1;
    last_offset_ = images.extent - 1 - reach;
    return image_;
  }

 private:
  const Operand* operand_;
  const bool is_written_;
  Size size_{-1, -1};
  Placement placement_{};
  int64_t last_offset_ = 0;
  Image image_{};
};

struct Finders {
  Finder source, output, other;
};

uint32_t parts_of(const Image& image) {
  constexpr uint32_t kTilesInPart = 12, kMostParts = 128;
  return lesser(ceil_div(tiles_in(image), kTilesInPart), kMostParts);
}

const Image& other_image(const Request& request, Finders& finders, int64_t index, const Context& context) {
  require(request.other != nullptr, "a step needs a second batch, and none was given");
  const Size size = request.other->images.sizes[index];
  if (size != context.size) {
    refuse_image(context.image, "has " + size_text(context.size.height, context.size.width) +
                                    " pixels, but the one to combine it with has " +
                                    size_text(size.height, size.width));
  }
  return finders.other.find(index, context.image);
}

// Returns false if the call changes nothing.
bool lower(const Call& call, Context& context, Step& step) {
  for (const double argument : call.arguments) {
    // They become floats, and are multiplied by levels.
    if (!(std::abs(argument) <= 1e30)) refuse_image(context.image, "has a parameter that is not finite");
  }
  std::memset(&step, 0, sizeof(step));
  step.white = white_in(context.type);
  context.data = call.data;
  return call.operation->lower(call.arguments, context, step);
}

void plan_program(const Request& request, Finders& finders, int64_t index, Plan& plan) {
  const auto [calls, sample, frame] = request.recipes[index];
  const Image &source = finders.source.find(index, sample), &output = finders.output.find(index, sample);
  Context context{sample,
                  frame,
                  request.source.images.sizes[index],
                  request.output.images.sizes[index],
                  source.channels,
                  source.type,
                  plan.weights,
                  nullptr};
  Program program{uint32_t(plan.stages.size()), 1, 0};
  Stage stage{source, output, {}, uint32_t(plan.steps.size()), 0, 0, 0};
  for (const Call& call : *calls) {
    const Image before = scratch_image(context.size, context.channels, context.type);
    Step step;
    if (!lower(call, context, step)) continue;
    if (context.source_size != context.size && !changes_size(step.op)) break;
    context.source_size = context.size;
    // A cast that changes no value has no step, but a stage's first step goes by the type of its source.
    const bool reads_source = stage.steps == 0 && before.type == stage.source.type;
    if (starts_stage(step.op) && !reads_source) {
      stage.output = before;
      plan.stages.push_back(stage);
      stage = {before, output, {}, uint32_t(plan.steps.size()), 0, 0, 0};
      program.scratch_bytes = greater(program.scratch_bytes, scratch_bytes_of(before));
      ++program.stages;
    }
    if (needs_summary(step.op)) {
      stage.first_summary = plan.summaries;
      plan.summaries += stage.summaries = parts_of(stage.source);
    }
    if (step.op == Op::kDisplace || step.op == Op::kPaste || step.op == Op::kBlend) {
      stage.other = other_image(request, finders, index, context);
    }
    plan.steps.push_back(step);
    ++stage.steps;
  }
  if (context.source_size != context.size) refuse_image(sample, "changes its size, but does not start with a warp");
  require(context.type == output.type || output.type == Type::kFloat32, "the steps do not end in the output's type");
  plan.stages.push_back(stage);
  program.scratch_bytes *= lesser(program.stages - 1, 2u);
  plan.programs.push_back(program);
}

}  // namespace

Image scratch_image(Size size, int32_t channels, Type type) {
  const int32_t height = int32_t(size.height), width = int32_t(size.width), pitch = round_up(width, kQuad);
  return {nullptr, int64_t{pitch} * height, {pitch, 1}, height, width, channels, type, Arrangement::kPlanar};
}

int64_t scratch_bytes_of(const Image& scratch) {
  return round_up(scratch.channels * scratch.channel_stride * bytes_in(scratch.type), kAlignment);
}

Plan make_plan(const Request& request) {
  const size_t count = request.source.images.sizes.size();
  Plan plan;
  plan.programs.reserve(count);
  plan.stages.reserve(2 * count);
  plan.steps.reserve(4 * count);
  Finders finders{{&request.source, false}, {&request.output, true}, {request.other, false}};
  for (size_t index = 0; index < count; ++index) plan_program(request, finders, int64_t(index), plan);
  return plan;
}

void Plan::bind(const Program& program, uint8_t* scratch) {
  for (uint32_t i = 0; i + 1 < program.stages; ++i) {
    Stage* stage = &stages[program.first_stage + i];
    stage[0].output.origin = stage[1].source.origin = scratch + i % 2 * program.scratch_bytes / 2;
  }
}

Schedule::Schedule(Plan& plan, Buffer& lists) : plan_(plan), lists_(lists) {
  lists.reset();
  stages_ = lists.add<Stage>(plan.stages.size());
  steps_ = lists.append(plan.steps.data(), plan.steps.size());
  weights_ = lists.append(plan.weights.data(), plan.weights.size());
  uint32_t depth = 0;
  int64_t scratch_bytes = 0;
  for (const Program& program : plan.programs) {
    depth = greater(depth, program.stages);
    scratch_bytes += program.scratch_bytes;
  }
  for (uint32_t round = 0; round < depth; ++round) {
    Work parts, wholes, tiles[kFamilies];
    int32_t most_taps = 0;
    for (Work& work : tiles) work.reserve(plan.programs.size());
    for (const Program& program : plan.programs) {
      if (round >= program.stages) continue;
      const uint32_t number = program.first_stage + round;
      const Stage& stage = plan.stages[number];
      const Step* steps = plan.steps.data() + stage.first_step;
      const bool are_light =
          std::all_of(steps, steps + stage.steps, [](const Step& step) { return is_light(step.op); });
      const Family family = are_light ? kLight : family_of(steps->op);
      tiles[family].emplace_back(number, ceil_div(tiles_in(stage.output), kBlockTiles));
      if (family == kFilter) most_taps = std::max({most_taps, steps->filter.taps[kDown], steps->filter.taps[kAcross]});
      if (stage.summaries == 0) continue;
      parts.emplace_back(number, stage.summaries);
      wholes.emplace_back(number, 1);
    }
    RoundLists& written = rounds_.emplace_back(RoundLists{write(parts), write(wholes), {}, most_taps});
    for (int family = 0; family < kFamilies; ++family) written.tiles[family] = write(tiles[family]);
  }
  summaries_ = {round_up(int64_t(lists.size()), kAlignment)};
  scratch_ = round_up(summaries_.bytes + plan.summaries * int64_t(sizeof(Summary)), kAlignment);
  workspace_bytes_ = scratch_ + scratch_bytes;
}

Schedule::Launch Schedule::write(const Work& work) {
  const auto is_as_first = [&](const auto& stage) { return stage.second == work[0].second; };
  const uint32_t repeats = !work.empty() && std::all_of(work.begin(), work.end(), is_as_first) ? work[0].second : 1;
  TaskList tasks;
  for (const auto& [stage, blocks] : work) tasks.add({stage, 0, 0}, blocks, repeats);
  return {tasks.write(lists_, 0), repeats};
}

Batch Schedule::bind(uint8_t* workspace, std::vector<Round>& rounds) {
  uint8_t* scratch = workspace + scratch_;
  for (const Program& program : plan_.programs) {
    plan_.bind(program, scratch);
    scratch += program.scratch_bytes;
  }
  std::copy(plan_.stages.begin(), plan_.stages.end(), stages_.in(lists_.data()));
  const auto tasks = [&](const Launch& launch) {
    return Tasks{launch.list.items.in(workspace), launch.list.count * launch.repeats, launch.repeats};
  };
  for (const RoundLists& lists : rounds_) {
    Round& round = rounds.emplace_back(Round{tasks(lists.parts), tasks(lists.wholes), {}, lists.most_taps});
    std::transform(lists.tiles, lists.tiles + kFamilies, round.tiles, tasks);
  }
  return {stages_.in(workspace), steps_.in(workspace), weights_.in(workspace), summaries_.in(workspace)};
}

}  // namespace torch_rocal::augment
