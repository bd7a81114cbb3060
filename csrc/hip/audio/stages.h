// The operations on sounds, each one launch.
#pragma once

#include "common/audio/job.h"
#include "hip/compat.h"

namespace torch_rocal::audio {

void unpack(const Unpacking& job, void* stream);
void resample(const Resampling& job, void* stream);
void make_noise(const Noise& job, void* stream);

}  // namespace torch_rocal::audio
