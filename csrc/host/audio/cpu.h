// The CPU back end's operations on sounds.
#pragma once

#include "common/audio/job.h"

namespace torch_rocal::audio {

void fill_on_cpu(const Unpacking& job);
void fill_on_cpu(const Resampling& job);
void fill_on_cpu(const Noise& job);

}  // namespace torch_rocal::audio
