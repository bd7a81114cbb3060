// Finds the decoder's true state at the start of every span (Weissenberger and Schmidt, arXiv 2111.09219).
//
// A walk from a wrong state soon falls into step with the right one. So each thread walks one span from a guess, and
// then every span is walked again whose predecessor ended in another state than it began in, until there is none.
// The first kernel does that inside each chunk. The second, with a block for each scan, mends the joins between the
// chunks and counts the blocks before each span.
#include "hip/jpeg/spans.h"

namespace torch_rocal::jpeg {
namespace {

template <bool kSwapped>
TR_DEVICE Span walk_span(const Walker& walker, const uint32_t* words, uint32_t begin, uint32_t end, uint16_t entry) {
  const Walk walk =
      walker.walk<kSwapped>(words, begin, end, Cursor::unpack(entry), [](uint32_t, uint32_t) { return true; });
  return {entry, walk.exit.pack(), walk.blocks};
}

struct ChunkShared {
  SharedChunk chunk;
  Span spans[kChunkSpans];
  uint32_t bounds[kChunkSpans + 1];
  // The spans to walk again, packed so that they occupy few waves. Rounds use the two counts in turn.
  uint16_t queue[kChunkSpans];
  uint32_t queued[2];
  SharedTables tables;
};

__global__ void __launch_bounds__(kChunkSpans) chunk_kernel(Batch batch, Offset<Task> tasks) {
  const Task task = batch.task(tasks);
  const ScanJob& job = batch.scan(task.job);
  auto& shared = shared_memory<ChunkShared>();
  const uint32_t me = threadIdx.x, count = lesser(kChunkSpans, job.scan.span_count - task.y);

  shared.tables.load<kChunkSpans>(batch, job);
  const uint32_t origin = shared.chunk.load(batch, job.scan, task.y);
  bool follows = false;
  if (me < count) {
    const SpanPlace place = locate_span(batch, job.scan, task.y + me);
    follows = me > 0 && place.first_span != task.y + me;
    shared.bounds[me] = place.begin - origin;
    if (me == count - 1) shared.bounds[count] = place.end - origin;
    shared.spans[me].entry = 0;
    shared.queue[me] = uint16_t(me);
  }
  if (me == 0) shared.queued[0] = count;

  const Walker walker(batch, job, shared.tables);
  // Each round settles at least one more span.
  for (uint32_t round = 0; round < count; ++round) {
    __syncthreads();
    const uint32_t queued = shared.queued[round % 2];
    if (queued == 0) break;
    if (me == 0) shared.queued[(round + 1) % 2] = 0;
    if (me < queued) {
      const uint32_t i = shared.queue[me];
      shared.spans[i] =
          walk_span<true>(walker, shared.chunk.words, shared.bounds[i], shared.bounds[i + 1], shared.spans[i].entry);
    }
    __syncthreads();
    if (follows && shared.spans[me].entry != shared.spans[me - 1].exit) {
      shared.spans[me].entry = shared.spans[me - 1].exit;
      shared.queue[atomicAdd(&shared.queued[(round + 1) % 2], 1u)] = uint16_t(me);
    }
  }
  if (me < count) batch[job.spans][task.y + me] = shared.spans[me];
}

constexpr int kSettleThreads = 256;

struct SettleShared {
  BlockSum<kSettleThreads> sum;
  SharedTables tables;
};

// Walks on from the start of a chunk, given the state there, until it meets what was found before.
TR_DEVICE bool mend_chunk(const Batch& batch, const ScanJob& job, const Walker& walker, uint32_t first,
                          uint16_t entry) {
  Span* spans = batch[job.spans];
  const uint32_t end = lesser(first + kChunkSpans, job.scan.span_count);
  uint32_t i = first;
  for (; i < end && spans[i].entry != entry; ++i) {
    const SpanPlace place = locate_span(batch, job.scan, i);
    if (place.first_span == i) break;
    const Span span = walk_span<false>(walker, batch[job.scan.data], place.begin, place.end, entry);
    spans[i] = span;
    entry = span.exit;
  }
  return i == end;
}

__global__ void __launch_bounds__(kSettleThreads) settle_kernel(Batch batch, Offset<Task> tasks) {
  const ScanJob& job = batch.scan(batch.task(tasks).job);
  auto& shared = shared_memory<SettleShared>();
  Span* spans = batch[job.spans];
  const uint32_t span_count = job.scan.span_count;
  if (span_count > kChunkSpans) shared.tables.load<kSettleThreads>(batch, job);
  const Walker walker(batch, job, shared.tables);

  for (uint32_t base = kChunkSpans; base < span_count; base += kSettleThreads * kChunkSpans) {
    const uint32_t first = base + threadIdx.x * kChunkSpans;
    // Each round settles at least one more chunk; a second is needed only if a repair ran through a whole chunk.
    for (int round = 0; round < kSettleThreads; ++round) {
      const uint16_t entry = first < span_count ? spans[first - 1].exit : 0;
      __syncthreads();
      if (!__syncthreads_or(first < span_count && mend_chunk(batch, job, walker, first, entry))) break;
    }
  }

  uint32_t carry = 0;
  for (uint32_t base = 0; base < span_count; base += kSettleThreads) {
    const uint32_t i = base + threadIdx.x;
    const uint32_t before = shared.sum.before(i < span_count ? spans[i].blocks : 0, carry);
    if (i < span_count) spans[i].blocks = before;
  }
}

}  // namespace

void synchronize_spans(const Plan& plan, const Batch& batch, hipStream_t stream) {
  const size_t unused = SharedTables::unused_bytes(plan);
  launch(chunk_kernel, plan.chunk_tasks.count, kChunkSpans, sizeof(ChunkShared) - unused, stream, batch,
         plan.chunk_tasks.items);
  launch(settle_kernel, plan.settle_tasks.count, kSettleThreads, sizeof(SettleShared) - unused, stream, batch,
         plan.settle_tasks.items);
}

}  // namespace torch_rocal::jpeg
