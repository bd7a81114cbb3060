#include "ops/passes.h"

#include <deque>

#include "host/compress/planner.h"
#include "host/pool.h"
#include "host/resample/planner.h"
#include "ops/images.h"

namespace torch_rocal::plan {
namespace {

constexpr ScalarType kScalarTypes[] = {ScalarType::Byte, ScalarType::Half, ScalarType::BFloat16, ScalarType::Float,
                                       ScalarType::UInt16};

// Passes that one launch of each kernel can serve.
struct Launch {
  const Pass* first;
  Operand source, output, other;
  std::vector<augment::Recipe> recipes;
  std::vector<resample::View> views;
  std::vector<int64_t> qualities;
};

Operand empty_batch_like(const Pixels& pixels) {
  return {pixels.buffer, {{}, {}, pixels.extent}, pixels.format.channels, pixels.format.type, pixels.is_ragged};
}

bool belongs_to(const Pixels& pixels, const Operand& batch) {
  return pixels.buffer == batch.buffer && pixels.format.channels == batch.channels && pixels.format.type == batch.type;
}

void add_to(Operand& batch, const Pixels& pixels) {
  batch.images.placements.push_back(pixels.placement);
  batch.images.sizes.push_back(pixels.format.size);
}

bool are_alike(const Pass& a, const Pass& b) {
  if (a.kind != b.kind || a.kind != Pass::kResample) return a.kind == b.kind;
  // A view without padding takes any.
  return a.filter == b.filter && a.steps == b.steps && (!b.padding || (a.padding == b.padding && a.fill == b.fill));
}

// What the steps make of each level of each channel, as the bits of an output sample.
std::vector<uint32_t> levels_after(const std::vector<augment::Call>& steps, int32_t channels, Type type) {
  constexpr int64_t kLevels = resample::kLevels;
  const int64_t count = channels * kLevels, bytes = augment::bytes_in(type);
  std::vector<uint8_t> levels(count), results(count * bytes);
  for (int64_t i = 0; i < count; ++i) levels[i] = uint8_t(i);
  const Images row{{{0, {kLevels, 1}, kLevels}}, {{1, kLevels}}, count};
  augment::Plan plan = augment::make_plan({{levels.data(), row, channels, Type::kUint8, false},
                                           {results.data(), row, channels, type, false},
                                           nullptr,
                                           {{&steps, 0, 0}}});
  augment::run_on_cpu(plan, plan.programs[0]);
  std::vector<uint32_t> bits(count);
  for (int64_t i = 0; i < count; ++i) std::memcpy(&bits[i], &results[i * bytes], bytes);
  return bits;
}

void launch_resampling(const Backend& backend, const Launch& launch) {
  const Operand &from = launch.source, &to = launch.output;
  resample::Plan plan{};
  plan.filter = launch.first->filter.value_or(resample::Filter::kNearest);
  plan.padding = launch.first->padding.value_or(resample::Padding::kConstant);
  plan.channels = from.channels;
  plan.output_bytes = augment::bytes_in(to.type);
  plan.floating = from.type != Type::kUint8;
  for (int c = 0; c < plan.channels; ++c) {
    plan.fill[c] = float(launch.first->fill[c]);
    require(plan.floating || (plan.fill[c] >= 0 && plan.fill[c] < resample::kLevels),
            "fill must lie between 0 and 255");
  }
  const auto levels =
      plan.floating ? std::vector<uint32_t>() : levels_after(launch.first->steps, from.channels, to.type);
  const bool is_aligned = reinterpret_cast<uintptr_t>(from.buffer) % sizeof(uint32_t) == 0;
  auto images = resample::plan_images(plan, launch.views.data(), from.images, to.images, is_aligned);
  if (backend.kernels() == nullptr) {
    return parallel_for(images.size(), [&](int64_t i) {
      resample::resample_on_cpu(plan, images[i], levels.data(), from.buffer, to.buffer);
    });
  }
  thread_local Buffer lists;
  resample::plan_tasks(plan, images, levels.data(), lists);
  Tensor workspace = backend.bytes(plan.workspace_bytes());
  backend.upload(workspace, plan.lists.items.bytes, lists);
  backend.kernels()->resample(plan, bytes_of(workspace), from.buffer, to.buffer, backend.stream());
}

void launch_programs(const Backend& backend, Launch& launch) {
  const Operand* other = launch.other.buffer == nullptr ? nullptr : &launch.other;
  augment::Plan plan =
      augment::make_plan({std::move(launch.source), std::move(launch.output), other, std::move(launch.recipes)});
  if (backend.kernels() == nullptr) {
    return parallel_for(plan.programs.size(), [&](int64_t i) { augment::run_on_cpu(plan, plan.programs[i]); });
  }
  thread_local Buffer lists;
  augment::Schedule schedule(plan, lists);
  Tensor workspace = backend.bytes(schedule.workspace_bytes());
  std::vector<augment::Round> rounds;
  const augment::Batch batch = schedule.bind(bytes_of(workspace), rounds);
  backend.upload(workspace, 0, lists);
  for (const augment::Round& round : rounds) backend.kernels()->augment(batch, round, backend.stream());
}

void launch_compression(const Backend& backend, const Launch& launch) {
  const Operand &from = launch.source, &to = launch.output;
  auto images =
      compress::plan_images(from.channels, launch.qualities.data(), from.images, from.buffer, to.images, to.buffer);
  if (backend.kernels() == nullptr) {
    return parallel_for(
        images.size(), [&](int64_t i) { compress::compress_on_cpu(from.channels, images[i], from.buffer, to.buffer); });
  }
  thread_local Buffer lists;
  const compress::Plan plan = compress::plan_tasks(from.channels, images, lists);
  Tensor workspace = backend.bytes(plan.workspace_bytes());
  backend.upload(workspace, plan.lists.items.bytes, lists);
  backend.kernels()->compress_jpeg(plan, bytes_of(workspace), from.buffer, to.buffer, backend.stream());
}

void run_launch(const Backend& backend, Launch& launch) {
  if (launch.first->kind == Pass::kProgram) return launch_programs(backend, launch);
  try {
    launch.first->kind == Pass::kResample ? launch_resampling(backend, launch) : launch_compression(backend, launch);
  } catch (const RefusedImage& error) {  // These planners count within the launch.
    refuse_image(launch.recipes[error.image].sample, error.cause);
  }
}

// Round `r` runs pass `r` of every chain.
class Rounds {
 public:
  Rounds(const Backend& backend, const std::vector<Item>& items, const Given& given)
      : backend_(backend), items_(items), given_(given) {
    for (const Item& item : items) {
      ids_ = greater<size_t>(ids_, item.chain->image_count());
      count_ = greater(count_, item.chain->passes().size());
    }
    images_.resize(ids_ * items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      const Item& item = items[i];
      const Format wanted = item.chain->format(), found = item.output.format;
      require(wanted.size == found.size && wanted.channels == found.channels && wanted.type == found.type,
              "the output does not have the size, channels and type that the ops give");
      image(i, kSource) = item.source;
      image(i, item.chain->result()) = item.output;
    }
  }

  void run() {
    std::vector<std::pair<size_t, Tensor>> scratch;  // Each with the last round that reads it.
    for (size_t round = 0; round < count_; ++round) {
      allocate(round, scratch);
      std::deque<Launch> launches;
      for (size_t i = 0; i < items_.size(); ++i) {
        if (round < items_[i].chain->passes().size()) add(i, items_[i].chain->passes()[round], launches);
      }
      for (Launch& launch : launches) run_launch(backend_, launch);
      scratch.erase(std::remove_if(scratch.begin(), scratch.end(), [&](auto& each) { return each.first <= round; }),
                    scratch.end());
    }
  }

 private:
  Pixels& image(size_t item, ImageId id) { return images_[item * ids_ + id]; }

  // Gives this round's results their memory, unless they have some.
  void allocate(size_t round, std::vector<std::pair<size_t, Tensor>>& scratch) {
    constexpr int64_t kAlignment = 256;
    std::vector<Pixels*> made;
    int64_t total = 0;
    size_t last_use = round;
    for (size_t i = 0; i < items_.size(); ++i) {
      const std::vector<Pass>& passes = items_[i].chain->passes();
      if (round >= passes.size() || image(i, passes[round].result).buffer != nullptr) continue;
      const Pass& pass = passes[round];
      bool is_resampled = false;
      for (size_t later = round + 1; later < passes.size(); ++later) {
        if (passes[later].source != pass.result && passes[later].other != pass.result) continue;
        last_use = greater(last_use, later);
        is_resampled = passes[later].kind == Pass::kResample;
      }
      const auto [size, channels, type] = pass.to;
      const int64_t bytes = augment::bytes_in(type), pitch = round_up(size.width, augment::kQuad);
      // The resampler reads a pixel as one word, and programs read four pixels of a plane.
      const bool is_packed = is_resampled && type == Type::kUint8 && channels == 3;
      const Placement placement =
          is_packed ? Placement{total, {4 * pitch, 4}, 1} : Placement{total / bytes, {pitch, 1}, pitch * size.height};
      made.push_back(&(image(i, pass.result) = {nullptr, 0, placement, pass.to, true}));
      total += round_up(pitch * size.height * (is_packed ? 4 : channels * bytes), kAlignment);
    }
    if (made.empty()) return;
    uint8_t* buffer = bytes_of(scratch.emplace_back(last_use, backend_.bytes(total)).second);
    for (Pixels* pixels : made)
      pixels->buffer = buffer, pixels->extent = total / augment::bytes_in(pixels->format.type);
  }

  Pixels other_of(size_t index, const Pass& pass) {
    if (pass.other >= kNoImage) return image(index, pass.other);
    const Item& item = items_[index];
    require(size_t(~pass.other) < given_.operands.size(), "an op reads an operand that is not there");
    const Operand& operand = given_.operands[~pass.other];
    const int64_t count = given_.samples, frames = int64_t(operand.images.sizes.size()) / count;
    require(frames == 1 || item.frame < frames, "an operand must have an image for each sample or frame");
    const int64_t partner = ((item.chain->sample() - pass.shift) % count + count) % count;
    return Pixels::of(operand, partner * frames + (frames == 1 ? 0 : item.frame));
  }

  void add(size_t index, const Pass& pass, std::deque<Launch>& launches) {
    const Item& item = items_[index];
    const Pixels other = other_of(index, pass);
    Pixels output = image(index, pass.result), source = image(index, pass.source);
    if (pass.channel >= 0) output = output.channel(pass.channel);
    if (pass.source == kNoImage) source = output;  // Its steps ignore what they read.
    if (pass.kind == Pass::kProgram && pass.view) {
      resample::narrow(item.chain->sample(), *pass.view, source.placement, source.format.size);
    }
    auto launch = std::find_if(launches.begin(), launches.end(), [&](const Launch& each) {
      return belongs_to(source, each.source) && belongs_to(output, each.output) && belongs_to(other, each.other) &&
             (are_alike(*each.first, pass) || are_alike(pass, *each.first));
    });
    if (launch == launches.end()) {
      launches.push_back(
          {&pass, empty_batch_like(source), empty_batch_like(output), empty_batch_like(other), {}, {}, {}});
      launch = launches.end() - 1;
    }
    if (pass.padding) launch->first = &pass;
    add_to(launch->source, source), add_to(launch->output, output);
    if (other.buffer != nullptr) add_to(launch->other, other);
    launch->recipes.push_back({&pass.steps, item.chain->sample(), item.frame});
    if (pass.kind == Pass::kResample) launch->views.push_back(*pass.view);
    if (pass.kind == Pass::kCompress) launch->qualities.push_back(pass.quality);
  }

  const Backend& backend_;
  const std::vector<Item>& items_;
  const Given& given_;
  size_t ids_ = 0, count_ = 0;
  std::vector<Pixels> images_;
};

}  // namespace

Operand operand_of(const Tensor& tensor, const std::optional<Tensor>& layout) {
  const auto type = std::find(std::begin(kScalarTypes), std::end(kScalarTypes), tensor.scalar_type());
  require(type != std::end(kScalarTypes), "images must be uint8, uint16, float16, bfloat16 or float32");
  Images images = locate(tensor, layout);
  return {bytes_of(tensor), std::move(images), int32_t(tensor.size(1)), Type(type - kScalarTypes), layout.has_value()};
}

ScalarType scalar_type_of(Type type) { return kScalarTypes[int(type)]; }

void run_chains(const Backend& backend, const std::vector<Item>& items, const Given& given) {
  Rounds(backend, items, given).run();
}

}  // namespace torch_rocal::plan
