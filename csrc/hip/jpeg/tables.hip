// Expands Huffman tables from their compact form. One block makes one table: a thread for each symbol, then for each
// bit pattern. Doing this here keeps 27 KB an image off the bus.
#include "hip/block.h"
#include "hip/jpeg/stages.h"

namespace torch_rocal::jpeg {
namespace {

constexpr int kThreads = kMaxSymbols;

__global__ void __launch_bounds__(kThreads) tables_kernel(Batch batch, Offset<Task> tasks) {
  const Task task = batch.task(tasks);
  const ScanJob& job = batch.scan(task.job);
  const TableSpec& spec = batch[job.scan.specs][task.y];
  Table& table = batch[job.tables][task.y];
  auto& codes = shared_memory<Codes>();

  for (uint32_t i = threadIdx.x; i < kLookupSize; i += kThreads) codes.short_codes[i] = 0;
  codes.by_rank[threadIdx.x] = 0;
  if (threadIdx.x == 0) codes.fill_lengths(spec);
  __syncthreads();
  codes.fill_symbol(spec, threadIdx.x);
  __syncthreads();
  copy_together<kThreads>(table.codes, codes);
  for (uint32_t i = threadIdx.x; i < kLookupSize; i += kThreads) table.strides.fill(codes, spec.kind, i);
}

}  // namespace

void build_tables(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(tables_kernel, plan.table_tasks.count, kThreads, sizeof(Codes), stream, batch, plan.table_tasks.items);
}

}  // namespace torch_rocal::jpeg
