#include "ops/job.h"

#include <chrono>
#include <utility>

#include "ops/targets.h"

namespace torch_rocal::engine {
namespace {

using plan::Column;
using plan::Pixels;

constexpr int64_t kBlockAlignment = 256;

struct Stopped {};

class Stopwatch {
 public:
  // Adds the time since the last lap.
  void lap(double& seconds) {
    const auto now = std::chrono::steady_clock::now();
    seconds += std::chrono::duration<double>(now - std::exchange(start_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

Rect bounds_of(const Rect& a, const Rect& b) {
  const int32_t top = lesser(a.top, b.top), left = lesser(a.left, b.left);
  return {top, left, greater(a.bottom(), b.bottom()) - top, greater(a.right(), b.right()) - left};
}

}  // namespace

// One try at a group: plans it, and then decodes and transforms it in as many parts as the budget demands.
class Job::Attempt {
 public:
  Attempt(Job& job, const Backend& backend, int64_t number)
      : job_(job), backend_(backend), number_(number), group_(job.groups[number]), count_(group_.rows.size()) {}

  // Returns false if Python has found more bad samples.
  bool run(Block& block) {
    plan();
    const int64_t share = job_.budget_, budget = greater(share - job_.report.output_bytes, share / 2);
    if (!group_.outputs.empty() && group_.outputs[0].options & kMayAlias && can_alias()) return decode_in_place(), true;
    std::vector<int64_t> costs;
    for (int64_t first = 0, end; first < count_; first = end) {
      if (job_.is_cancelled_) throw Stopped();
      Part part = measure(first, end = costs.empty() ? count_ : part_end(costs, first, budget));
      if (part.bytes > budget && costs.empty() && count_ > 1) {
        for (int64_t i = 0; i < count_; ++i) costs.push_back(measure(i, i + 1).bytes);
        part = measure(first, end = part_end(costs, first, budget));
      }
      if (!run_part(part, first, end, block, budget)) return false;
      const int64_t kept = block.memory ? block.memory->numel() : 0;
      job_.report.working_bytes = greater(job_.report.working_bytes, part.bytes - part.decoding_bytes + kept);
    }
    for (size_t i = 0; i < columns_.size(); ++i) finish(i, budget);
    return true;
  }

  void fetch_flags() {
    if (!flags_ || backend_.on_cpu()) return;
    device_flags_ = std::exchange(flags_, backend_.host_bytes(flags_->numel()));
    backend_.kernels()->copy(bytes_of(*flags_), bytes_of(*device_flags_), flags_->numel(), backend_.stream());
  }

  // Once the device has finished. Returns whether there was any.
  bool leave_damage_to_pillow() {
    const auto* flags = flags_ ? reinterpret_cast<const int32_t*>(bytes_of(*flags_)) : nullptr;
    bool found = false;
    for (int64_t i = 0; flags != nullptr && i < count_ * group_.frames; ++i) {
      if (flags[i] != 0) image(i).decline("damaged data"), found = true;
    }
    return found;
  }

 private:
  struct Part {
    Decoding decoding;
    int64_t decoding_bytes, bytes;
  };

  int64_t number_of(int64_t index) const {
    return group_.rows[index / group_.frames] * group_.frames + index % group_.frames;
  }
  Sample& image(int64_t index) const { return group_.images[number_of(index)]; }

  void plan() {
    plan::Samples samples{{},
                          group_.form.channels,
                          group_.type,
                          group_.keys.data(),
                          int64_t(group_.keys.size()) / count_,
                          group_.rows.data()};
    for (int64_t i = 0; i < count_ * group_.frames; ++i) {
      const Sample& own = image(i);
      if (i % group_.frames == 0) samples.sizes.push_back({own.height, own.width});
      // Other cores wrote the records. Asking for all their headers at once overlaps the waits.
      if (own.has_record()) __builtin_prefetch(group_.staging->records() + own.record);
    }
    columns_.reserve(group_.outputs.size());
    regions_.resize(count_), working_bytes_.resize(count_);
    for (size_t number = 0; number < group_.outputs.size(); ++number) {
      const Output& output = group_.outputs[number];
      samples.recipes = output.recipes;
      const Column& column =
          columns_.emplace_back(*output.ops, output.options & kByRecipe ? by_recipe(number, samples) : samples,
                                output.targets, plan::Given(), backend_.on_cpu());
      for (int64_t i = 0; i < length_of(number); ++i) {
        const int64_t sample = sample_of(number, i);
        const auto [height, width] = samples.sizes[sample];
        Rect& region = regions_[sample];
        region = region.height == 0 ? column.footprint(i) : bounds_of(region, column.footprint(i));
        if (output.options & kDecodesAll) region = {0, 0, int32_t(height), int32_t(width)};
        // A sample's columns are made in turn, but its images within one at once.
        int64_t& bytes = working_bytes_[sample];
        bytes = output.options & kByRecipe ? bytes + column.working_bytes(i) : greater(bytes, column.working_bytes(i));
        job_.report.output_bytes += column.format(i).bytes() * group_.frames;
      }
    }
  }

  // How many images or clips a column has, and the sample that each is made of.
  int64_t length_of(size_t column) const {
    const Output& output = group_.outputs[column];
    return output.options & kByRecipe ? output.recipes->count : count_;
  }
  int64_t sample_of(size_t column, int64_t index) const {
    const Output& output = group_.outputs[column];
    return output.options & kByRecipe ? output.recipes->entries[index].source : index;
  }

  plan::Samples by_recipe(size_t column, const plan::Samples& all) const {
    plan::Samples samples{{}, all.channels, all.type, nullptr, 0, nullptr, all.recipes};
    for (int64_t i = 0; i < length_of(column); ++i) samples.sizes.push_back(all.sizes.at(sample_of(column, i)));
    return samples;
  }

  // The decoder turns an image by giving it negative strides, which a tensor cannot have.
  bool can_alias() const {
    for (int64_t i = 0; i < count_; ++i) {
      if (!image(i).has_record()) return false;
      const uint8_t* record = group_.staging->records() + image(i).record;
      if (image(i).coding != Coding::kPng && jpeg::frame_of(record).orientation != 1) return false;
    }
    return columns_[0].is_idle();
  }

  void decode_in_place() {
    const Part part = measure(0, count_);
    const int64_t bytes = part.decoding.pixel_bytes();
    Tensor workspace = backend_.bytes(part.decoding_bytes - bytes);
    const Tensor pixels =
        backend_.empty({bytes / group_.form.pixel_bytes(), group_.form.lanes()}, plan::scalar_type_of(group_.type));
    part.decoding.run(backend_, workspace, bytes_of(pixels), flags());
    const PerImage<Layout> layout(count_);
    for (int64_t i = 0; i < count_; ++i) layout[i] = part.decoding.layout(i);
    job_.results_.insert(job_.results_.end(), {pixels, layout.tensor()});
  }

  Part measure(int64_t first, int64_t end) const {
    Part part{{group_.staging == nullptr ? nullptr : group_.staging->records(), group_.form}, 0, 0};
    const int64_t pixel_bytes = (group_.form.channels + 1) * augment::bytes_in(group_.type);
    for (int64_t i = first * group_.frames; i < end * group_.frames; ++i) {
      const int64_t sample = i / group_.frames;
      const Rect& region = regions_[sample];
      part.bytes += working_bytes_[sample];
      if (image(i).has_record()) {
        part.decoding.add(image(i), uint32_t(i), region);
      } else {
        part.bytes += image(i).cost + int64_t{region.height} * region.width * pixel_bytes;
      }
    }
    part.bytes += part.decoding_bytes = part.decoding.measure(backend_);
    return part;
  }

  static int64_t part_end(const std::vector<int64_t>& costs, int64_t first, int64_t budget) {
    int64_t end = first + 1;
    for (int64_t taken = costs[first]; end < int64_t(costs.size()) && (taken += costs[end]) <= budget;) ++end;
    return end;
  }

  int32_t* flags() {
    if (!flags_) torch::stable::zero_(flags_.emplace(backend_.bytes(count_ * group_.frames * sizeof(int32_t))));
    return reinterpret_cast<int32_t*>(bytes_of(*flags_));
  }

  Tensor& take(Block& block, int64_t needed, int64_t budget) const {
    if (!block.memory || block.memory->numel() < needed ||
        block.memory->numel() > greater(needed, budget) + kBlockAlignment) {
      const int64_t usual = *block.usual_bytes;
      *block.usual_bytes = lesser(needed <= usual ? usual : needed + needed / 3, budget);
      block.memory.reset();
      block.memory = backend_.bytes(greater(needed, block.usual_bytes->load()));
    }
    return *block.memory;
  }

  bool run_part(const Part& part, int64_t first, int64_t end, Block& block, int64_t budget) {
    const int64_t frames = group_.frames, step = group_.form.lanes();
    std::vector<int64_t> missing;
    std::vector<Rect> regions;
    for (int64_t i = first * frames; i < end * frames; ++i) {
      if (!image(i).has_record()) missing.push_back(number_of(i)), regions.push_back(regions_[i / frames]);
    }
    plan::Operand loaded{};
    if (!missing.empty()) {
      if (first != 0) backend_.wait();  // So that the last part's pinned memory is free again.
      job_.loaded.clear();
      if (!job_.ask(Question::kLoad, number_, missing.data(), regions.data(), int64_t(missing.size()))) return false;
      const std::vector<Tensor>& given = job_.loaded;
      loaded = plan::operand_of(given.at(0), given.size() > 1 ? std::optional(given[1]) : std::nullopt);
      require(loaded.images.sizes.size() == missing.size() && loaded.channels == group_.form.channels &&
                  loaded.type == group_.type,
              "a codec gave other images than it was asked for");
    }
    const int64_t pixel_bytes = part.decoding.pixel_bytes();
    Pixels decoded{nullptr, pixel_bytes / group_.form.sample_bytes, {}, {{}, group_.form.channels, group_.type}, true};
    if (pixel_bytes != 0) {
      const int64_t start = round_up(part.decoding_bytes - pixel_bytes, kBlockAlignment);
      Tensor& memory = take(block, start + pixel_bytes, budget);
      decoded.buffer = bytes_of(memory) + start;
      part.decoding.run(backend_, memory, decoded.buffer, flags());
    }
    std::vector<Pixels> sources;
    for (int64_t i = first * frames, ours = 0, theirs = 0; i < end * frames; ++i) {
      if (image(i).has_record()) {
        const Layout layout = part.decoding.layout(ours++);
        decoded.placement = {layout.offset * step, {layout.strides[0] * step, layout.strides[1] * step}, 1};
        decoded.format.size = {layout.height, layout.width};
      }
      sources.push_back(image(i).has_record() ? decoded : Pixels::of(loaded, theirs++));
    }
    for (size_t c = 0; c < columns_.size(); ++c) {
      if (c == outputs_.size()) allocate(c);
      std::vector<plan::Item> items;
      items.reserve(sources.size());
      const bool is_in_order = !(group_.outputs[c].options & kByRecipe);
      for (int64_t i = is_in_order ? first : 0; i < (is_in_order ? end : length_of(c)); ++i) {
        const int64_t sample = sample_of(c, i);
        for (int32_t frame = 0; frame < frames && sample >= first && sample < end; ++frame) {
          columns_[c].add_items(i, frame, sources[(sample - first) * frames + frame],
                                Pixels::of(outputs_[c].images, i * frames + frame), items);
        }
      }
      plan::run_chains(backend_, items, {});
    }
    job_.loaded.clear();
    return true;
  }

  void allocate(size_t number) {
    const Column& column = columns_[number];
    const int64_t options = group_.outputs[number].options, images = length_of(number) * group_.frames;
    const auto [size, channels, type] = column.format(0);
    bool is_dense = options & (kDense | kDenseIfAlike);
    for (int64_t i = 0; i < length_of(number) && !(options & kDense); ++i) is_dense &= column.format(i).size == size;
    if (is_dense) {
      const Tensor pixels =
          backend_.empty({images, channels, size.height, size.width}, plan::scalar_type_of(type),
                         options & kChannelsLast ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous);
      return outputs_.push_back({{pixels}, plan::operand_of(pixels, std::nullopt)});
    }
    const PerImage<Layout> layout(images);
    int64_t total = 0;
    for (int64_t i = 0; i < images; ++i) {
      const auto [height, width] = column.format(i / group_.frames).size;
      layout[i] = {std::exchange(total, total + height * width), height, width, {width, 1}};
    }
    const int64_t lanes = type == plan::Type::kUint8 && channels == 3 ? 4 : channels;  // Passes read whole words.
    const Tensor pixels = backend_.empty({total, lanes}, plan::scalar_type_of(type));
    outputs_.push_back({{pixels, layout.tensor()}, plan::operand_of(pixels, layout.tensor())});
    outputs_.back().images.channels = channels;
  }

  void finish(size_t number, int64_t budget) {
    std::vector<Tensor>& results = job_.results_;
    results.insert(results.end(), outputs_[number].tensors.begin(), outputs_[number].tensors.end());
    const Output& output = group_.outputs[number];
    if (output.targets.rows == nullptr) return;
    const auto made = plan::write_targets(
        backend_, columns_[number].targets(), {},
        output.options & kDeliversTargets ? plan::Wanted::kAllOnDevice : plan::Wanted::kAll, budget);
    results.insert(results.end(), made.begin(), made.end());
    job_.report.output_bytes += made.back().numel();
  }

  struct Allocated {
    std::vector<Tensor> tensors;
    plan::Operand images;
  };

  Job& job_;
  const Backend& backend_;
  const int64_t number_;
  Group& group_;
  const int64_t count_;
  std::vector<Column> columns_;
  std::vector<Rect> regions_;
  std::vector<int64_t> working_bytes_;
  std::vector<Allocated> outputs_;
  std::optional<Tensor> flags_, device_flags_;
};

bool Job::ask(Question question, int64_t group, const int64_t* images, const Rect* regions, int64_t count) {
  const Answer answer = is_cancelled_ ? Answer::kFailed : ask_(asker_, question, group, images, regions, count);
  if (answer == Answer::kFailed) throw Stopped();
  return answer == Answer::kDone;
}

// Each further try has fewer images for our decoder, or fewer good samples, and the same draws.
bool Job::try_once(const Backend& backend, Block& block) {
  Stopwatch stopwatch;
  bool must_ask = false;
  for (Group& group : groups) {
    must_ask |= group.must_ask || (group.staging != nullptr && !group.staging->finish());
    if (group.staging != nullptr) must_ask |= decline_misfits(backend, *group.staging, group.form);
  }
  if (must_ask) ask(Question::kPrepare);
  stopwatch.lap(report.host_seconds);

  results_.clear();
  report.output_bytes = 0;
  if (!block.memory && *block.usual_bytes != 0) {  // Before an output can split the block that torch has cached.
    block.memory = backend.bytes(*block.usual_bytes);
  }
  for (const Tensor& tensor : uploads) {
    const auto sizes = tensor.sizes();
    Tensor copy = backend.empty({sizes.begin(), sizes.end()}, tensor.scalar_type());
    results_.push_back(torch::stable::copy_(copy, tensor, true));
  }
  std::vector<Attempt> attempts;
  attempts.reserve(groups.size());
  bool is_whole = true;
  for (report.group = 0; report.group < int64_t(groups.size()) && is_whole; ++report.group) {
    const Group& group = groups[report.group];
    if (group.rows.empty() || group.outputs.empty()) continue;
    is_whole = attempts.emplace_back(*this, backend, report.group).run(block);
    attempts.back().fetch_flags();
  }
  stopwatch.lap(report.launch_seconds);
  backend.wait();
  stopwatch.lap(report.device_seconds);
  for (Attempt& attempt : attempts) is_whole &= !attempt.leave_damage_to_pillow();
  return is_whole;
}

void Job::run(Block& block) {
  try {
    const Backend backend(gpu_);
    try {
      while (!is_cancelled_ && !try_once(backend, block)) continue;
    } catch (...) {
      backend.wait();  // The device may still be reading the records.
      throw;
    }
  } catch (...) {
    error_ = std::current_exception();
    results_.clear();
  }
  loaded.clear();
  if (block.memory && block.memory->numel() > budget_) block.memory.reset();
  skip();
}

void Job::skip() {
  const std::lock_guard lock(mutex_);  // Held while notifying, since whoever wakes may free the job.
  is_done_ = true;
  done_.notify_all();
}

bool Job::wait(double seconds) {
  std::unique_lock lock(mutex_);
  return is_done_ || done_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return is_done_; });
}

std::vector<Tensor> Job::take() {
  require(wait(0), "the job is not done");
  try {
    if (error_) std::rethrow_exception(error_);
  } catch (const Stopped&) {
    throw std::runtime_error("the job was stopped");
  }
  return std::move(results_);
}

}  // namespace torch_rocal::engine
