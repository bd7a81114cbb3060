#include "host/nvdec/gpu.h"

#include <dlfcn.h>

namespace torch_rocal::nvdec {

Gpu::Gpu(void* cuda, void* cuvid, int index) {
#define TR_FIND(name, parameters)                                                                                \
  name = reinterpret_cast<decltype(name)>(dlsym(std::string(#name).starts_with("cuvid") ? cuvid : cuda, #name)); \
  if (name == nullptr) throw Fault{"the driver lacks " #name};
  TR_NVDEC_FUNCTIONS(TR_FIND)
#undef TR_FIND
  int device = 0;
  check(cuDeviceGet(&device, index), "find the GPU");
  check(cuDevicePrimaryCtxRetain(&context_, device), "find the GPU's context");
}

int Gpu::count_engines() const {
  const Current current(*this);
  Capabilities found{.codec = kH264, .chroma = kChroma420};
  check(cuvidGetDecoderCaps(&found), "find the GPU's video decoders");
  if (!found.is_supported) throw Fault{"the GPU has no video decoder"};
  return greater<int>(found.engines, 1);  // Older drivers do not count them.
}

void Gpu::check(int result, const char* doing) const {
  if (result == 0) return;
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  throw Fault{std::string("the driver could not ") + doing + " (" + (name ? name : std::to_string(result)) + ")"};
}

}  // namespace torch_rocal::nvdec
