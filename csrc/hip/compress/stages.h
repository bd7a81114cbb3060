// The stages of JPEG compression, in the order in which they run.
#pragma once

#include "common/compress/job.h"
#include "hip/compat.h"

namespace torch_rocal::compress {

void quantize_tiles(const Plan& plan, uint8_t* workspace, const uint8_t* source, hipStream_t stream);
void restore_tiles(const Plan& plan, const uint8_t* workspace, const uint8_t* source, uint8_t* output,
                   hipStream_t stream);

}  // namespace torch_rocal::compress
