#undef _FORTIFY_SOURCE  // It forbids jumps between stacks.

#include "emulator/runtime.h"

#include <deque>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "emulator/fibre.h"

namespace torch_rocal {

Index threadIdx, blockIdx;
int warpSize = 32;

namespace emulator {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kGarbage = 0xA7;

enum class State { kReady, kAtExchange, kAtBarrier, kDone };

[[noreturn]] void thread_main();

struct Thread {
  Fibre fibre{thread_main};
  State state = State::kDone;
  uint32_t value = 0, lane = 0;  // What it gave to an exchange or barrier; then what it gets.
};

struct Machine {
  std::mutex mutex;
  Fibre scheduler;
  std::deque<Thread> threads;
  const std::function<void()>* kernel;
  void* shared;
};

Machine& machine = *new Machine;

uint32_t wait_at(State state, uint32_t value, uint32_t lane) {
  Thread& thread = machine.threads[threadIdx.x];
  thread.state = state;
  thread.value = value;
  thread.lane = lane;
  thread.fibre.switch_to(machine.scheduler);
  return thread.value;
}

void thread_main() {
  for (;;) {
    (*machine.kernel)();
    wait_at(State::kDone, 0, 0);
  }
}

int count(int first, int size, State state) {
  int total = 0;
  for (int i = first; i < first + size; ++i) total += machine.threads[i].state == state;
  return total;
}

int in_turn(int step, int size) { return warpSize == 32 ? step : size - 1 - step; }

// Runs the wave until each lane is done or at a barrier.
void run_wave(int first, int size) {
  for (;;) {
    for (int step = 0; step < size; ++step) {
      threadIdx.x = first + in_turn(step, size);
      Thread& thread = machine.threads[threadIdx.x];
      if (thread.state == State::kReady) machine.scheduler.switch_to(thread.fibre);
    }
    const int exchanging = count(first, size, State::kAtExchange);
    if (exchanging == 0) return;
    if (exchanging != size) throw std::logic_error("emulator: only some lanes of a wave reached a shuffle");
    uint32_t values[64];
    for (int i = 0; i < size; ++i) values[i] = machine.threads[first + i].value;
    for (int i = first; i < first + size; ++i) {
      machine.threads[i].value = values[machine.threads[i].lane];
      machine.threads[i].state = State::kReady;
    }
  }
}

void run_block(int threads) {
  const int waves = ceil_div(threads, warpSize);
  for (bool any = false;;) {
    for (int i = 0; i < threads; ++i) {
      machine.threads[i].state = State::kReady;
      machine.threads[i].value = any;
    }
    for (int step = 0; step < waves; ++step) {
      const int first = in_turn(step, waves) * warpSize;
      run_wave(first, lesser(warpSize, threads - first));
    }
    const int waiting = count(0, threads, State::kAtBarrier);
    if (waiting == 0) return;
    if (waiting != threads) throw std::logic_error("emulator: only some threads of a block reached a barrier");
    any = false;
    for (int i = 0; i < threads; ++i) any |= machine.threads[i].value != 0;
  }
}

}  // namespace

void run(int64_t blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel) {
  if (threads > kMaxThreads) throw std::logic_error("emulator: too many threads in a block");
  const std::lock_guard lock(machine.mutex);
  while (int(machine.threads.size()) < threads) machine.threads.emplace_back();
  std::vector<char> shared(shared_bytes);
  machine.kernel = &kernel;
  machine.shared = shared.data();
  try {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
      std::fill(shared.begin(), shared.end(), kGarbage);
      run_block(threads);
    }
  } catch (...) {
    machine.threads.clear();  // They stopped in the middle of the kernel.
    throw;
  }
}

void* shared_memory() { return machine.shared; }

bool barrier(bool vote) { return wait_at(State::kAtBarrier, vote, 0) != 0; }

uint32_t exchange(uint32_t value, uint32_t lane) { return wait_at(State::kAtExchange, value, lane); }

void torch_rocal_set_wave_size(int size) {
  const std::lock_guard lock(machine.mutex);
  warpSize = size;
}

}  // namespace emulator
}  // namespace torch_rocal
