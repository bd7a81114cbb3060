// Reads the DC difference at the start of each block, sums them, and moves the index on to the block's AC symbols.
// One thread block has one component of one scan, and each thread a few DCT blocks in a row. The sums run across
// restarts; `replay.h` subtracts what came before a block's segment.
#include "hip/block.h"
#include "hip/jpeg/bit_reader.h"
#include "hip/jpeg/stages.h"

namespace torch_rocal::jpeg {
namespace {

constexpr int kThreads = 512;
constexpr uint32_t kPerThread = 4;

__global__ void __launch_bounds__(kThreads) dc_kernel(Batch batch, Offset<Task> tasks) {
  const Task task = batch.task(tasks);
  const ScanJob& job = batch.scan(task.job);
  const McuPart part = job.scan.parts[task.x];
  const Codes& codes = batch[job.tables][slot_of(job.scan.dc_slots, part.first)].codes;
  const uint32_t* words = batch[job.scan.data];
  uint32_t* index = batch[job.index];
  uint16_t* sums = batch[job.dc_sums] + job.mcu_limit * part.first;
  const uint32_t count = job.mcu_limit * part.blocks(), mcu_blocks = job.scan.mcu_blocks;

  uint32_t carry = 0;
  for (uint32_t base = 0; base < count; base += kThreads * kPerThread) {
    const uint32_t first = base + threadIdx.x * kPerThread;
    uint32_t blocks[kPerThread], starts[kPerThread], running[kPerThread];
    uint32_t total = 0;
    // The loads come first, and unconditionally, so that their waits overlap.
    TR_UNROLL
    for (uint32_t i = 0; i < kPerThread; ++i) {
      const uint32_t own = lesser(first + i, count - 1);
      blocks[i] = own / part.blocks() * mcu_blocks + part.first + own % part.blocks();
      starts[i] = first + i < count ? index[blocks[i]] : 0;
    }
    TR_UNROLL
    for (uint32_t i = 0; i < kPerThread; ++i) running[i] = window_at(words, greater(starts[i], 1u) - 1);
    TR_UNROLL
    for (uint32_t i = 0; i < kPerThread; ++i) {
      const Symbol symbol = codes.lookup(running[i]);
      running[i] = total += symbol.value(running[i]);
      if (starts[i] != 0) index[blocks[i]] = starts[i] + symbol.bits();
    }
    const uint32_t before = shared_memory<BlockSum<kThreads>>().before(total, carry);
    TR_UNROLL
    for (uint32_t i = 0; i < kPerThread; ++i) {
      if (first + i < count) sums[first + i] = uint16_t(before + running[i]);
    }
  }
}

}  // namespace

void sum_dc(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(dc_kernel, plan.dc_tasks.count, kThreads, sizeof(BlockSum<kThreads>), stream, batch, plan.dc_tasks.items);
}

}  // namespace torch_rocal::jpeg
