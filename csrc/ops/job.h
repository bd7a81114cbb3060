// One batch from its staged samples to its tensors. `_engine/job.py` describes it, and a lane runs it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "ops/column.h"
#include "ops/source.h"

namespace torch_rocal::engine {

// What a job asks of Python, which is only for samples that our own decoders do not take.
enum class Question : int32_t {
  kPrepare,  // Find the missing sizes, and choose the samples if some are bad.
  kLoad,     // Put the regions of those images of a group on the device, and `give` them.
};
enum class Answer : int32_t { kDone, kAgain, kFailed };

using Ask = Answer (*)(void* asker, Question question, int64_t group, const int64_t* images, const Rect* regions,
                       int64_t count);

// How a column's images are laid out. Each is a bit.
enum Options : int64_t {
  kDense = 1,
  kDenseIfAlike = 2,
  kChannelsLast = 4,
  kDeliversTargets = 8,
  kMayAlias = 16,    // With no ops, the result may be the decoder's own buffer.
  kDecodesAll = 32,  // Also what no op reads, so that all damage is found.
  kByRecipe = 64,    // An image for each recipe, of which a sample may have any number. All samples are selected.
};

struct Output {
  const plan::Ops* ops;
  int64_t options;
  plan::TargetTable targets;
  const plan::Recipes* recipes;  // May be null.
};

// Samples of one codec, which are decoded once for all outputs. If any masks are files, they are a job's last group,
// which has no outputs of its own.
struct Group {
  Encoded encoded;  // `frames` images for each sample.
  int64_t frames;
  bool must_ask;
  std::vector<int64_t> rows, keys;  // The samples to deliver, in order, and a row of keys for each.
  std::vector<Output> outputs;
};

// `_engine/job.py` reads it when the job is done.
struct Report {
  int64_t group;  // Where it failed.
  int64_t output_bytes, working_bytes;
  double host_seconds, launch_seconds, device_seconds;
};

class Job {
 public:
  // It takes about `budget` bytes of the device, unless its outputs or one sample need more.
  Job(int32_t gpu, int64_t budget, Ask ask, void* asker) : gpu_(gpu), budget_(budget), ask_(ask), asker_(asker) {}

  std::vector<Group> groups;
  std::vector<Tensor> uploads;  // They come first among the results, on the device.
  std::vector<Tensor> loaded;
  Report report{};

  // On the current stream, until the device has finished. It throws nothing.
  void run(Block& block);
  // A job that has not begun then does nothing.
  void cancel() { is_cancelled_ = true; }
  void skip();
  bool wait(double seconds);
  // Throws what went wrong.
  std::vector<Tensor> take();

 private:
  class Attempt;

  bool try_once(const Backend& backend, Block& block);
  void ask(Question question, int64_t group = 0, const int64_t* images = nullptr, const Rect* regions = nullptr,
           int64_t count = 0);

  const int32_t gpu_;
  const int64_t budget_;
  const Ask ask_;
  void* const asker_;
  std::vector<Tensor> results_;
  std::exception_ptr error_;
  std::atomic<bool> is_cancelled_{false};
  bool is_done_ = false;
  std::mutex mutex_;
  std::condition_variable done_;
};

}  // namespace torch_rocal::engine
