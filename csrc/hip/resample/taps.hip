// Computes the taps and weights of every output row and column, one to a thread. Crops, flips and padding all end up
// in these tables, so the convolution knows nothing of them.
#include "hip/resample/stages.h"

namespace torch_rocal::resample {
namespace {

template <class Sample>
__global__ void __launch_bounds__(kTapsPerBlock) taps_kernel(Plan plan, uint8_t* workspace) {
  const Task task = plan.tap_tasks.items.in(workspace)[blockIdx.x];
  const AxisJob job = plan.images.items.in(workspace)[task.job].axes[task.x];
  const int32_t output = task.y + threadIdx.x;
  if (output >= job.axis.output.length) return;

  const AxisFilter filter(job.axis, plan.filter);
  const int32_t index = resized_index(job.axis, plan.padding, output);
  const Taps taps = job.taps.in(workspace)[output] = filter.taps(index);
  auto* weights = reinterpret_cast<typename Arithmetic<Sample>::Sum*>(job.weights.in(workspace));
  filter.weigh<Sample>(index, taps, weights + output, job.axis.output.length);
}

}  // namespace

void compute_taps(const Plan& plan, uint8_t* workspace, hipStream_t stream) {
  const auto kernel = plan.floating ? taps_kernel<float> : taps_kernel<uint8_t>;
  launch(kernel, plan.tap_tasks.count, kTapsPerBlock, 0, stream, plan, workspace);
}

}  // namespace torch_rocal::resample
