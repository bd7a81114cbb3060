// The stages that start with a warp. A square tile reads a compact part of the source at any angle, which the cache
// holds.
#include "common/augment/warp.h"
#include "hip/augment/tiles.h"

namespace torch_rocal::augment {
namespace {

__global__ void __launch_bounds__(kThreads, 3) warp_kernel(Batch batch, Tasks tasks) {
  make_tiles(batch, tasks, [&](const Stage& stage, Pixels<kQuad>& quad) TR_LAMBDA {
    if (!lies_in(stage.output, quad)) return false;
    load_warped(stage, batch.steps[stage.first_step], quad);
    return true;
  });
}

}  // namespace

void run_warps(const Batch& batch, const Tasks& tasks, hipStream_t stream) {
  launch(warp_kernel, tasks.count, kThreads, 0, stream, batch, tasks);
}

}  // namespace torch_rocal::augment
