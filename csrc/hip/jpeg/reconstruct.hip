// Decodes the blocks of the region and transforms them to samples. One thread has one DCT block: it replays the
// block's share of each scan into shared memory, and does the whole IDCT in registers. All blocks of a thread block
// belong to one component, so they share their tables, are of similar length, and write side by side.
#include "common/jpeg/idct.h"
#include "hip/block.h"
#include "hip/jpeg/replay.h"

namespace torch_rocal::jpeg {
namespace {

constexpr int kThreads = kTileBlocks;

// Two coefficients, written singly and read together.
struct alignas(4) Pair {
  int16_t values[2];
};

struct Shared {
  Pair pairs[kBlockSize / 2][kThreads];  // A thread stays in one bank.
  Codes codes;
  uint32_t quantizers[kBlockSize];
};

template <bool kProgressive>
TR_DEVICE bool replay_scans(const Batch& batch, const ImageJob& image, uint32_t component, uint32_t y, uint32_t x,
                            bool active, Shared& shared) {
  CoefficientSink<2 * kThreads, kProgressive> sink{reinterpret_cast<int16_t*>(shared.pairs) + 2 * threadIdx.x, 0, 0};
  uint32_t dc = 0;
  bool intact = true;
  for (uint32_t i = 0; i < image.scan_count; ++i) {
    const ScanJob& job = batch.scan(image.first_scan + i);
    const Scan& scan = job.scan;
    const McuPart part = scan.parts[component];
    if (part.blocks() == 0) continue;
    const BlockPlace place = BlockPlace::of(scan, part, y, x);
    if (active && (scan.has_dc_symbols() || scan.kind == ScanKind::kDcRefine)) dc |= replay_dc(batch, job, part, place);
    if (!scan.has_ac_symbols()) continue;

    if (kProgressive) __syncthreads();
    copy_together<kThreads>(shared.codes, batch[job.tables][slot_of(scan.ac_slots, part.first)].codes);
    __syncthreads();
    if (!active) continue;
    if (kProgressive && scan.kind == ScanKind::kAcRefine) {
      sink.step = 1 << scan.shift;
      intact &= replay_refinement(batch, job, shared.codes, place.number(scan, part), sink);
    } else {
      intact &= replay_band(batch, job, shared.codes, place.number(scan, part), sink);
    }
  }
  sink.at(0) = int16_t(dc);
  return intact;
}

// Returns false if the block leaves the range in which all versions of libjpeg agree.
TR_DEVICE bool transform_block(const Shared& shared, uint8_t* samples, int32_t pitch) {
  uint32_t zigzag[kBlockSize], block[kBlockSize];
  TR_UNROLL
  for (int i = 0; i < kBlockSize; i += 2) {
    const Pair pair = shared.pairs[i / 2][threadIdx.x];
    zigzag[i] = uint32_t(pair.values[0]) * shared.quantizers[i];
    zigzag[i + 1] = uint32_t(pair.values[1]) * shared.quantizers[i + 1];
  }
  TR_UNROLL
  for (int i = 0; i < kBlockSize; ++i) block[i] = zigzag[zigzag_index(i / kBlockSide, i % kBlockSide)];

  TR_UNROLL
  for (int column = 0; column < kBlockSide; ++column) idct_pass<kBlockSide>(block + column, kColumnBias);
  uint32_t spread = 0;
  TR_UNROLL
  for (int i = 0; i < kBlockSize; ++i) {
    block[i] = uint32_t(int32_t(block[i]) >> kColumnShift);
    spread |= block[i] + kIdctSafeRange;
  }

  TR_UNROLL
  for (int row = 0; row < kBlockSide; ++row) {
    uint32_t* values = block + row * kBlockSide;
    idct_pass<1>(values, kRowBias);
    uint32_t words[2] = {0, 0};
    TR_UNROLL
    for (int i = 0; i < kBlockSide; ++i) {
      words[i / 4] |= uint32_t(clamp(int32_t(values[i]) >> kRowShift, 0, 255)) << (i % 4 * 8);
    }
    *reinterpret_cast<uint2*>(samples + row * pitch) = {words[0], words[1]};
  }
  return spread < 2 * kIdctSafeRange;
}

__global__ void __launch_bounds__(kThreads) reconstruct_kernel(Batch batch, Offset<Task> tasks) {
  const Task task = batch.task(tasks);
  const ImageJob& image = batch.image(task.job);
  const Plane& plane = image.planes[task.x];
  auto& shared = shared_memory<Shared>();
  const uint32_t number = task.y + threadIdx.x;
  const int32_t y = plane.blocks.top + number / plane.blocks.width, x = plane.blocks.left + number % plane.blocks.width;
  const bool active = y < plane.blocks.bottom();

  TR_UNROLL
  for (auto& row : shared.pairs) row[threadIdx.x] = {};
  if (threadIdx.x < kBlockSize) shared.quantizers[threadIdx.x] = batch[image.frame]->quantizers[task.x][threadIdx.x];

  // Both have a barrier, since every component has a scan of AC symbols.
  const bool intact = image.progressive ? replay_scans<true>(batch, image, task.x, y, x, active, shared)
                                        : replay_scans<false>(batch, image, task.x, y, x, active, shared);
  if (!active) return;
  uint8_t* samples = batch[plane.samples] + plane.place(y * kBlockSide, x * kBlockSide);
  if (!transform_block(shared, samples, plane.pitch()) || !intact) batch.flag(image.sample);
}

}  // namespace

void reconstruct_planes(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(reconstruct_kernel, plan.block_tasks.count, kThreads, sizeof(Shared), stream, batch, plan.block_tasks.items);
}

}  // namespace torch_rocal::jpeg
