// The one call into torch's GPU library. It is built with the kernels, since the host library must load without one.
#include "common/base.h"

// Its header hides behind a macro that differs between ROCm and CUDA; the name is the same in both.
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

TR_EXPORT int32_t torch_rocal_current_stream(int32_t device, void** stream) {
  return aoti_torch_get_current_cuda_stream(device, stream);
}
