// The stages that read each pixel where they write it. They need no neighbours, so a thread block takes a tile's worth
// of quads straight along the rows, and its accesses are as long as memory likes them.
#include "hip/augment/tiles.h"

namespace torch_rocal::augment {
namespace {

TR_DEVICE Pixels<kQuad> quad_in_rows(const Image& image, uint32_t tile) {
  const uint32_t across = ceil_div(image.width, kQuad), number = tile * kThreads + threadIdx.x;
  return {{}, int32_t(number / across), int32_t(number % across * kQuad)};
}

// With only light steps it needs few registers, so that more loads are on their way at once. Five blocks would leave
// the other steps 96 registers on an MI300, and they would spill.
template <bool kOnlyLight>
constexpr int kBlocksAtOnce = kOnlyLight ? 6 : (kForAmd ? 4 : 5);

template <bool kOnlyLight>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce<kOnlyLight>) plain_kernel(Batch batch, Tasks tasks) {
  const Task task = tasks.of(blockIdx.x);
  const Stage& stage = batch.stages[task.job];
  TR_NO_UNROLL
  for (uint32_t tile = task.y * kBlockTiles; tile < (task.y + 1) * kBlockTiles; ++tile) {
    Pixels<kQuad> quad = quad_in_rows(stage.output, tile);
    if (!lies_in(stage.output, quad)) return;
    load(stage.source, quad);
    run_steps<kOnlyLight>(batch, stage, quad);
    store(stage.output, quad);
  }
}

}  // namespace

void run_light(const Batch& batch, const Tasks& tasks, hipStream_t stream) {
  launch(plain_kernel<true>, tasks.count, kThreads, 0, stream, batch, tasks);
}

void run_plain(const Batch& batch, const Tasks& tasks, hipStream_t stream) {
  launch(plain_kernel<false>, tasks.count, kThreads, 0, stream, batch, tasks);
}

}  // namespace torch_rocal::augment
