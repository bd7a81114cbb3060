// Indexes the refinement scans of progressive files.
//
// How such a scan is read depends on which coefficients of each block are not yet zero, so a walk from a guess never
// falls into step: one thread has to go through it from the start. One thread block has one component of an image,
// a tile of DCT blocks at a time. The other threads prepare all that they can: the symbol at every bit position, and
// for each block the correction bits that lie before each zero. That leaves two dependent loads for a symbol.
#include "hip/jpeg/replay.h"

namespace torch_rocal::jpeg {
namespace {

constexpr uint32_t kThreads = 128;
constexpr uint32_t kWindowBits = 4096;
// A new coefficient at each index, then an end-of-band run.
constexpr uint32_t kMaxBlockBits = (kBlockSize - 1) * (kMaxCodeBits + 1) + 32;
constexpr uint32_t kRowBytes = kBlockSize + 4;  // An odd count of words, for the banks.

// How far the walk through one scan has come.
struct Progress {
  uint32_t position, block;
  uint32_t run;  // Blocks left of an end-of-band run.
  uint32_t segment, segment_end, next_restart;
  bool damaged;
};

struct History {
  uint8_t nonzeros, zeros;
  uint8_t end;  // The block ends without a symbol to say so once this many zeros are passed.
  uint8_t unused;
};

struct Shared {
  uint16_t symbols[kWindowBits];
  // For each block, at i: the nonzero coefficients before its i-th zero. An end of block reads past the row,
  // harmlessly.
  uint8_t corrections[kThreads * kRowBytes + Symbol::kInvalid];
  alignas(4) History histories[kThreads];
  Progress progress[kMaxScans];
};

struct NonzeroSink {
  uint64_t nonzero;

  TR_DEVICE void set(uint32_t index, int32_t value) { nonzero |= uint64_t{value != 0} << index; }
  TR_DEVICE void correct(uint32_t) {}
};

TR_DEVICE void describe_block(Shared& shared, const Scan& scan, uint64_t nonzero) {
  uint8_t* row = shared.corrections + threadIdx.x * kRowBytes;
  uint32_t nonzeros = 0, zeros = 0;
  for (uint32_t i = scan.band_first; i <= scan.band_last; ++i) {
    if ((nonzero >> i) & 1) {
      ++nonzeros;
    } else {
      row[++zeros] = uint8_t(nonzeros);
    }
  }
  const uint32_t end = zeros + ((nonzero >> scan.band_last) & 1);
  shared.histories[threadIdx.x] = {uint8_t(nonzeros), uint8_t(zeros), uint8_t(end), 0};
}

// Walks blocks until the tile or the window of symbols, which starts at the current position, runs out.
TR_DEVICE Progress walk_blocks(const Batch& batch, const ScanJob& job, const Shared& shared, Progress at,
                               uint32_t tile_begin, uint32_t tile_end) {
  uint32_t* index = batch[job.index];
  const uint32_t origin = at.position;
  if (at.block == at.next_restart) {
    const Segment* segment = batch[job.scan.segments] + at.segment;
    const uint32_t next_restart = at.block + job.scan.segment_mcus;
    return {segment[0].first_byte * 8, at.block, 0, at.segment + 1, segment[1].first_byte * 8, next_restart, false};
  }
  const uint32_t stop = lesser(tile_end, at.next_restart);
  const uint32_t last_start = lesser(kWindowBits - kMaxBlockBits, at.segment_end - origin);
  uint32_t position = 0;
  for (; at.block < stop && position <= last_start; ++at.block) {
    const History history = shared.histories[at.block - tile_begin];
    index[at.block] = refinement_entry(origin + position, at.run != 0);
    if (at.run != 0) {
      --at.run;
      position += history.nonzeros;
      continue;
    }
    // `zero` counts from the start of all rows, which keeps an addition out of the chain from one load to the next.
    const uint32_t row = (at.block - tile_begin) * kRowBytes;
    uint32_t zero = row, symbol_start, corrections = 0;
    Symbol symbol;
    do {
      symbol_start = position + corrections;
      symbol = {shared.symbols[symbol_start]};
      position += symbol.bits();
      zero += symbol.advance();
      corrections = shared.corrections[zero];
    } while (zero < row + history.end);
    position += history.nonzeros;
    if (symbol.advance() != Symbol::kEndOfBlock) {
      at.damaged |= zero > row + history.zeros;
    } else if (symbol.value_bits() != 0) {
      at.run = symbol.run_length(window_at(batch[job.scan.data], origin + symbol_start)) - 1;
    }
  }
  at.position += position;
  at.damaged |= at.position > at.segment_end;
  return at;
}

// Returns false if the scan is damaged.
TR_DEVICE bool index_tile(const Batch& batch, const ScanJob& job, Shared& shared, Progress& progress,
                          uint32_t tile_begin, uint32_t tile_end) {
  const Codes& codes = batch[job.tables]->codes;
  const uint32_t* words = batch[job.scan.data];
  // Each turn passes a block or a restart.
  for (;;) {
    __syncthreads();
    const Progress at = progress;
    if (at.damaged || at.block == tile_end) return !at.damaged;
    if (at.block != at.next_restart) {
      const uint32_t count = lesser(kWindowBits, at.segment_end - at.position + kMaxBlockBits);
      for (uint32_t i = threadIdx.x; i < count; i += kThreads) {
        shared.symbols[i] = uint16_t(codes.lookup(window_at(words, at.position + i)).packed);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) progress = walk_blocks(batch, job, shared, at, tile_begin, tile_end);
  }
}

__global__ void __launch_bounds__(kThreads) refinements_kernel(Batch batch, Offset<Task> tasks) {
  const Task task = batch.task(tasks);
  const ImageJob& image = batch.image(task.job);
  auto& shared = shared_memory<Shared>();
  for (uint32_t i = threadIdx.x; i < image.scan_count; i += kThreads) shared.progress[i] = {};

  // All AC scans of a component have its blocks in the same order, and stop at the same one.
  const uint32_t last_scan = task.y, block_limit = batch.scan(image.first_scan + last_scan).mcu_limit;
  for (uint32_t tile_begin = 0; tile_begin < block_limit; tile_begin += kThreads) {
    const uint32_t tile_end = lesser(tile_begin + kThreads, block_limit), block = tile_begin + threadIdx.x;
    NonzeroSink sink{0};
    for (uint32_t i = 0; i <= last_scan; ++i) {
      const ScanJob& job = batch.scan(image.first_scan + i);
      if (!job.scan.has_ac_symbols() || job.scan.parts[task.x].blocks() == 0) continue;
      const Codes& codes = batch[job.tables]->codes;
      if (job.scan.kind == ScanKind::kAcFirst) {
        if (block < tile_end && !replay_band(batch, job, codes, block, sink)) batch.flag(image.sample);
        continue;
      }
      describe_block(shared, job.scan, sink.nonzero);
      if (!index_tile(batch, job, shared, shared.progress[i], tile_begin, tile_end)) return batch.flag(image.sample);
      if (i < last_scan && block < tile_end) replay_refinement(batch, job, codes, block, sink);
    }
  }
}

}  // namespace

void index_refinements(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(refinements_kernel, plan.refine_tasks.count, kThreads, sizeof(Shared), stream, batch, plan.refine_tasks.items);
}

}  // namespace torch_rocal::jpeg
