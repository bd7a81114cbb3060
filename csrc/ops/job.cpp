#include "ops/job.h"

#include <chrono>
#include <deque>
#include <utility>

#include "ops/targets.h"

namespace torch_rocal::engine {
namespace {

using plan::Column;
using plan::Pixels;

struct Stopped {};
// Python has found that some samples are not what it took them for.
struct Again {};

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
  Attempt(Job& job, const Backend& backend, const Group& group, Source& source, Source& masks, const Block& block)
      : job_(job),
        backend_(backend),
        group_(group),
        source_(source),
        masks_(masks),
        block_(block),
        count_(group.rows.size()) {}

  void run() {
    plan();
    const int64_t share = job_.budget_, budget = greater(share - job_.report.output_bytes, share / 2);
    if (group_.outputs[0].options & kMayAlias && can_alias())
      return deliver(source_.fetch_for_good(measure(0, count_)));
    std::vector<int64_t> costs;
    for (int64_t first = 0, end; first < count_; first = end) {
      if (job_.is_cancelled_) throw Stopped();
      Part part = measure(first, end = costs.empty() ? count_ : part_end(costs, first, budget));
      if (part.bytes > budget && costs.empty() && count_ > 1) {
        for (int64_t i = 0; i < count_; ++i) costs.push_back(measure(i, i + 1).bytes);
        part = measure(first, end = part_end(costs, first, budget));
      }
      transform(source_.fetch(part, budget), first, end);
      source_.release();
      const int64_t kept = block_.memory ? block_.memory->numel() : 0;
      job_.report.working_bytes = greater(job_.report.working_bytes, part.bytes - part.decoding_bytes + kept);
    }
    for (size_t i = 0; i < columns_.size(); ++i) finish(i, budget);
  }

 private:
  using Part = Source::Part;

  int64_t number_of(int64_t index) const {
    return group_.rows[index / group_.frames] * group_.frames + index % group_.frames;
  }
  const Sample& image(int64_t index) const { return source_.image(number_of(index)); }

  void plan() {
    plan::Samples samples{{},
                          group_.encoded.form.channels,
                          group_.encoded.type,
                          group_.keys.data(),
                          int64_t(group_.keys.size()) / count_,
                          group_.rows.data()};
    for (int64_t i = 0; i < count_ * group_.frames; ++i) {
      const Sample& own = image(i);
      if (i % group_.frames == 0) samples.sizes.push_back({own.height, own.width});
      // Other cores wrote the records. Asking for all their headers at once overlaps the waits.
      if (own.has_record()) __builtin_prefetch(source_.record_of(number_of(i)));
    }
    columns_.reserve(group_.outputs.size());
    regions_.resize(count_), working_bytes_.resize(count_);
    for (size_t number = 0; number < group_.outputs.size(); ++number) {
      const Output& output = group_.outputs[number];
      samples.recipes = output.recipes;
      const Column& column =
          columns_.emplace_back(*output.ops, output.options & kByRecipe ? by_recipe(number, samples) : samples,
                                with_mask_sizes(output.targets), plan::Given(), backend_.on_cpu());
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

  // Only now is it known how large the masks in files are. If one has 16 bits, all get that many.
  plan::TargetTable with_mask_sizes(plan::TargetTable table) {
    const auto is_file = [](const plan::Stored& row) { return row.storage == plan::Storage::kFile; };
    if (std::none_of(table.rows, table.rows + table.count, is_file)) return table;
    std::vector<plan::Stored>& rows = tables_.emplace_back(table.rows, table.rows + table.count);
    bool is_deep = false;
    for (const plan::Stored& row : rows) is_deep |= is_file(row) && masks_.image(row.file()).has_16_bits();
    for (plan::Stored& row : rows) {
      if (!is_file(row)) continue;
      row.height = masks_.image(row.file()).height, row.width = masks_.image(row.file()).width;
      row.number = is_deep ? plan::Number::kInt16 : plan::Number::kUint8, row.value_bytes = 1 + is_deep;
    }
    return {rows.data(), table.count};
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
      const uint8_t* record = source_.record_of(number_of(i));
      if (image(i).coding != Coding::kPng && jpeg::frame_of(record).orientation != 1) return false;
    }
    return columns_[0].is_idle();
  }

  Part measure(int64_t first, int64_t end) const {
    std::vector<Cutout> cutouts;
    cutouts.reserve((end - first) * group_.frames);
    int64_t working_bytes = 0;
    for (int64_t i = first * group_.frames; i < end * group_.frames; ++i) {
      cutouts.push_back({number_of(i), regions_[i / group_.frames]});
      working_bytes += working_bytes_[i / group_.frames];
    }
    Part part = source_.measure(std::move(cutouts));
    part.bytes += working_bytes;
    return part;
  }

  static int64_t part_end(const std::vector<int64_t>& costs, int64_t first, int64_t budget) {
    int64_t end = first + 1;
    for (int64_t taken = costs[first]; end < int64_t(costs.size()) && (taken += costs[end]) <= budget;) ++end;
    return end;
  }

  void transform(const std::vector<Pixels>& sources, int64_t first, int64_t end) {
    const int64_t frames = group_.frames;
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

  void deliver(const std::vector<Tensor>& tensors) {
    job_.results_.insert(job_.results_.end(), tensors.begin(), tensors.end());
  }

  void finish(size_t number, int64_t budget) {
    deliver(outputs_[number].tensors);
    const Output& output = group_.outputs[number];
    if (output.targets.rows == nullptr) return;
    const auto made = plan::write_targets(
        backend_, columns_[number].targets(), {},
        output.options & kDeliversTargets ? plan::Wanted::kAllOnDevice : plan::Wanted::kAll, budget, &masks_);
    deliver(made);
    job_.report.output_bytes += made.back().numel();
  }

  struct Allocated {
    std::vector<Tensor> tensors;
    plan::Operand images;
  };

  Job& job_;
  const Backend& backend_;
  const Group& group_;
  Source &source_, &masks_;
  const Block& block_;
  const int64_t count_;
  std::deque<std::vector<plan::Stored>> tables_;
  std::vector<Column> columns_;
  std::vector<Rect> regions_;
  std::vector<int64_t> working_bytes_;
  std::vector<Allocated> outputs_;
};

void Job::ask(Question question, int64_t group, const int64_t* images, const Rect* regions, int64_t count) {
  const Answer answer = is_cancelled_ ? Answer::kFailed : ask_(asker_, question, group, images, regions, count);
  if (answer == Answer::kFailed) throw Stopped();
  if (answer == Answer::kAgain) throw Again();
}

// Each further try has fewer images for our decoder, or fewer good samples, and the same draws.
bool Job::try_once(const Backend& backend, Block& block) {
  Stopwatch stopwatch;
  bool must_ask = false;
  for (Group& group : groups) {
    must_ask |= group.must_ask;
    if (Staging* staging = group.encoded.staging) {
      must_ask |= !staging->finish();
      must_ask |= decline_misfits(backend, *staging, group.encoded.form);
    }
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
  std::deque<Source> sources;
  for (size_t number = 0; number < groups.size(); ++number) {
    sources.emplace_back(backend, groups[number].encoded, block, [this, number](auto& images, auto& regions) {
      ask(Question::kLoad, number, images.data(), regions.data(), int64_t(images.size()));
      return std::exchange(loaded, {});
    });
  }
  bool is_whole = true;
  try {
    for (report.group = 0; report.group < int64_t(groups.size()); ++report.group) {
      const Group& group = groups[report.group];
      if (group.rows.empty() || group.outputs.empty()) continue;
      Attempt(*this, backend, group, sources[report.group], sources.back(), block).run();
    }
  } catch (const Again&) {
    is_whole = false;
  }
  for (Source& source : sources) source.copy_flags();
  stopwatch.lap(report.launch_seconds);
  backend.wait();
  stopwatch.lap(report.device_seconds);
  for (Source& source : sources) is_whole &= !source.leave_damage_to_pillow();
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
