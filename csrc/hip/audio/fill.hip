// Fills a padded batch of sounds. A thread block takes a run of one channel of one sound, so that its threads share
// their parameters and loop equally long, and neighbours read and write neighbouring values.
#include "hip/audio/stages.h"

namespace torch_rocal::audio {
namespace {

constexpr uint32_t kThreads = 256;
constexpr int64_t kRunValues = 8 * kThreads;

template <class Job>
__global__ void __launch_bounds__(kThreads) fill_kernel(Job job, uint32_t runs) {
  const uint32_t number = blockIdx.x / runs, channels = uint32_t(job.output.channels);
  const int64_t sound = number / channels, channel = number % channels, first = blockIdx.x % runs * kRunValues;
  const auto row = job.rows[sound];
  float* line = job.output.line(sound, channel);
  for (int64_t time = first + threadIdx.x; time < lesser(first + kRunValues, job.output.width); time += kThreads) {
    line[time] = job.value(row, sound, channel, time);
  }
}

template <class Job>
void fill(const Job& job, void* stream) {
  const int64_t runs = ceil_div(job.output.width, kRunValues);
  launch(fill_kernel<Job>, job.output.count * job.output.channels * runs, kThreads, 0, static_cast<hipStream_t>(stream),
         job, uint32_t(runs));
}

}  // namespace

void unpack(const Unpacking& job, void* stream) { fill(job, stream); }
void resample(const Resampling& job, void* stream) { fill(job, stream); }
void make_noise(const Noise& job, void* stream) { fill(job, stream); }

}  // namespace torch_rocal::audio
