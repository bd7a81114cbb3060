// The stages that read each pixel where they write it.
#include "hip/augment/tiles.h"

namespace torch_rocal::augment {
namespace {

__global__ void __launch_bounds__(kThreads, 4) plain_kernel(Batch batch, Tasks tasks) {
  make_tiles(batch, tasks, [](const Stage& stage, Pixels<kQuad>& quad) TR_LAMBDA {
    if (!lies_in(stage.output, quad)) return false;
    load(stage.source, quad);
    return true;
  });
}

}  // namespace

void run_plain(const Batch& batch, const Tasks& tasks, hipStream_t stream) {
  launch(plain_kernel, tasks.count, kThreads, 0, stream, batch, tasks);
}

}  // namespace torch_rocal::augment
