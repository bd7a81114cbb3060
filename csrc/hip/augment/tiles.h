// One thread block makes a few square tiles of one image, and each thread a quad of each. All threads of a block thus
// follow one program, and its branches cost no divergence.
#pragma once

#include "common/augment/steps.h"
#include "hip/augment/stages.h"

namespace torch_rocal::augment {

constexpr int kQuadsAcross = kTileSide / kQuad;
constexpr int kThreads = kQuadsAcross * kTileSide;

// The calling thread's quad of tile number `tile`. It may lie beyond the image.
TR_DEVICE Pixels<kQuad> quad_of(const Image& image, uint32_t tile) {
  const uint32_t across = ceil_div(image.width, kTileSide);
  return {{},
          int32_t(tile / across * kTileSide + threadIdx.x / kQuadsAcross),
          int32_t(tile % across * kTileSide + threadIdx.x % kQuadsAcross * kQuad)};
}

TR_DEVICE bool lies_in(const Image& image, const Pixels<kQuad>& quad) {
  return quad.y < image.height && quad.x < image.width;
}

// All threads call `get(stage, quad)`, which fills in a quad's values and returns whether it lies in the output.
template <class Get>
TR_DEVICE void make_tiles(const Batch& batch, const Tasks& tasks, Get get) {
  const Task task = tasks.of(blockIdx.x);
  const Stage& stage = batch.stages[task.job];
  const uint32_t end = lesser((task.y + 1) * kBlockTiles, tiles_in(stage.output));
  TR_NO_UNROLL
  for (uint32_t tile = task.y * kBlockTiles; tile < end; ++tile) {
    Pixels<kQuad> quad = quad_of(stage.output, tile);
    if (!get(stage, quad)) continue;
    run_steps(batch, stage, quad);
    store(stage.output, quad);
  }
}

}  // namespace torch_rocal::augment
