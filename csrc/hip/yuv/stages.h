// The conversion of video frames.
#pragma once

#include "common/yuv/job.h"
#include "hip/compat.h"

namespace torch_rocal::yuv {

void convert_frames(const Job& job, hipStream_t stream);

}  // namespace torch_rocal::yuv
