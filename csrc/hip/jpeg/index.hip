// Walks each span once more, now from its true state, and notes the bit at which each block starts. One thread has
// one span. This is also where a scan is checked: it must hold exactly the blocks that the header promises.
#include "hip/jpeg/spans.h"

namespace torch_rocal::jpeg {
namespace {

struct Shared {
  SharedChunk chunk;
  SharedTables tables;
};

__global__ void __launch_bounds__(kChunkSpans) index_kernel(Batch batch, Offset<Task> tasks) {
  const Task task = batch.task(tasks);
  const ScanJob& job = batch.scan(task.job);
  const Scan& scan = job.scan;
  auto& shared = shared_memory<Shared>();
  const Span* spans = batch[job.spans];
  const uint32_t me = task.y + threadIdx.x;

  SpanPlace place{};
  uint32_t first = 0, wanted = 0;  // The block that is open at the span's start, and how many are needed from there.
  if (me < scan.span_count) {
    place = locate_span(batch, scan, me);
    const uint32_t segment_first = place.segment * scan.segment_blocks();
    const uint32_t ended = spans[me].blocks - spans[place.first_span].blocks;
    const uint32_t stop = lesser(segment_first + scan.segment_blocks(), job.block_limit());
    // Long garbage after a segment's blocks could overflow the counts.
    if (ended > scan.segment_blocks() && place.end != place.segment_end) batch.flag(job.sample);
    first = segment_first + lesser(ended, scan.segment_blocks());
    wanted = stop - lesser(first, stop);
  }
  if (!__syncthreads_or(wanted != 0)) return;

  shared.tables.load<kChunkSpans>(batch, job);
  const uint32_t origin = shared.chunk.load(batch, scan, task.y);
  __syncthreads();
  if (wanted == 0) return;

  uint32_t* index = batch[job.index] + first;
  const auto note_block = [&](uint32_t block, uint32_t position) {
    if (block < wanted) index[block] = origin + position + 1;
    return block < wanted;
  };
  const Walk walk = Walker(batch, job, shared.tables)
                        .walk<true>(shared.chunk.words, place.begin - origin, place.end - origin,
                                    Cursor::unpack(spans[me].entry), note_block);
  const bool ran_out = origin + walk.position > place.segment_end;
  const bool blocks_missing = place.end == place.segment_end && walk.blocks < wanted;
  if (!walk.valid || ran_out || blocks_missing) batch.flag(job.sample);
}

}  // namespace

void index_blocks(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(index_kernel, plan.chunk_tasks.count, kChunkSpans, sizeof(Shared) - SharedTables::unused_bytes(plan), stream,
         batch, plan.chunk_tasks.items);
}

}  // namespace torch_rocal::jpeg
