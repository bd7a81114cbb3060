// The queue that lanes take jobs from, and the functions with which `_engine` describes and follows a job.
#include <pthread.h>
#include <signal.h>

#include <deque>

#include "ops/job.h"

namespace torch_rocal::engine {
namespace {

class Queue {
 public:
  void submit(Job* job) {
    {
      const std::lock_guard lock(mutex_);
      jobs_.push_back(job);
    }
    changed_.notify_one();
  }

  // A job that no lane has taken is done at once.
  void withdraw(Job* job) {
    const std::lock_guard lock(mutex_);
    const auto place = std::find(jobs_.begin(), jobs_.end(), job);
    if (place == jobs_.end()) return;
    jobs_.erase(place);
    job->skip();
  }

  // Null once the queue is closed.
  Job* next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !jobs_.empty(); });
    if (is_closed_) return nullptr;
    Job* job = jobs_.front();
    jobs_.pop_front();
    return job;
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job*> jobs_;
  bool is_closed_ = false;
};

Job& job_at(int64_t address) { return *reinterpret_cast<Job*>(address); }

void give(int64_t job, std::vector<Tensor> tensors, bool are_loaded) {
  (are_loaded ? job_at(job).loaded : job_at(job).uploads) = std::move(tensors);
}

std::vector<Tensor> take(int64_t job) { return job_at(job).take(); }

}  // namespace

// What these functions are given must live until the job is freed, but for rows and keys, which are copied.

TR_EXPORT plan::Ops* torch_rocal_ops_new(const char* names, const int64_t* code, int64_t code_length,
                                         const double* constants, int64_t constant_count, const plan::Table* tables,
                                         int64_t table_count) {
  try {
    return new plan::Ops(names, code, code_length, {constants, constants + constant_count},
                         {tables, tables + table_count});
  } catch (...) {
    note_failure();
    return nullptr;
  }
}

TR_EXPORT void torch_rocal_ops_free(plan::Ops* ops) { delete ops; }

TR_EXPORT Job* torch_rocal_job_new(int32_t gpu, int64_t budget, Ask ask, void* asker) {
  return new Job(gpu, budget, ask, asker);
}

TR_EXPORT void torch_rocal_job_add_group(Job* job, Sample* images, Staging* staging, int64_t frames, int64_t channels,
                                         plan::Type type, Colors mode, bool clips, bool must_ask) {
  const Form form{mode, int32_t(channels), int32_t(augment::bytes_in(type)), clips};
  job->groups.push_back({{images, staging, type, form}, frames, must_ask, {}, {}, {}});
}

// Null `rows` are all in order.
TR_EXPORT void torch_rocal_job_select(Job* job, int64_t number, const int64_t* rows, int64_t count, const int64_t* keys,
                                      int64_t key_count) {
  Group& group = job->groups[number];
  group.rows.resize(count);
  for (int64_t i = 0; i < count; ++i) group.rows[i] = rows == nullptr ? i : rows[i];
  group.keys.assign(keys, keys + count * key_count);
}

TR_EXPORT void torch_rocal_job_add_output(Job* job, const plan::Ops* ops, int64_t options, const plan::Stored* targets,
                                          int64_t target_count, const plan::Recipes* recipes) {
  job->groups.back().outputs.push_back({ops, options, {targets, target_count}, recipes});
}

TR_EXPORT void torch_rocal_job_run(Job* job) {
  std::atomic<int64_t> usual_bytes{0};
  Block block{{}, &usual_bytes};
  job->run(block);
}

// Null if it is not done by then.
TR_EXPORT const Report* torch_rocal_job_wait(Job* job, double seconds) {
  return job->wait(seconds) ? &job->report : nullptr;
}

TR_EXPORT void torch_rocal_job_free(Job* job) { delete job; }

TR_EXPORT Queue* torch_rocal_queue_new() { return new Queue; }

TR_EXPORT void torch_rocal_queue_submit(Queue* queue, Job* job) { queue->submit(job); }

TR_EXPORT void torch_rocal_queue_cancel(Queue* queue, Job* job) {
  job->cancel();
  queue->withdraw(job);
}

// A lane's thread spends its life here, without the GIL, and with the lane's stream as its current one.
TR_EXPORT void torch_rocal_queue_serve(Queue* queue, int32_t gpu, std::atomic<int64_t>* usual_bytes) {
  sigset_t interrupt;  // Ctrl-C belongs to the interpreter's main thread.
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
  Block block{{}, usual_bytes};
  try {
    if (gpu != kCpu) Backend(gpu).kernels()->ignore_graph_capture();
  } catch (const std::exception&) {  // Each job then meets the same fault, and reports it.
  }
  while (Job* job = queue->next()) job->run(block);
}

TR_EXPORT void torch_rocal_queue_close(Queue* queue) { queue->close(); }

TR_EXPORT void torch_rocal_queue_free(Queue* queue) { delete queue; }

// Tensors go between a job and Python through these two.
STABLE_TORCH_LIBRARY_FRAGMENT(torch_rocal, m) {
  m.def("give(int job, Tensor[] tensors, bool are_loaded) -> ()");
  m.def("take(int job) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(torch_rocal, CompositeExplicitAutograd, m) {
  m.impl("give", TR_BOX(&give));
  m.impl("take", TR_BOX(&take));
}

}  // namespace torch_rocal::engine
