// Where an operator runs: in a kernel library, which Python hands over once it is loaded, or on the CPU.
#pragma once

#include <torch/csrc/stable/accelerator.h>

#include "common/kernels.h"
#include "host/bytes.h"
#include "ops/tensors.h"

namespace torch_rocal {

// Makes the tensor's device the current one for as long as it lives.
class Backend {
 public:
  explicit Backend(const Tensor& tensor);

  // Null for the CPU back end.
  const Kernels* kernels() const { return kernels_; }
  void* stream() const { return stream_; }

  // These queue a copy into the byte tensor `to`, at `offset`. Torch keeps pinned memory alive until it is done.
  void upload(Tensor& to, int64_t offset, const Tensor& from) const;
  void upload(Tensor& to, int64_t offset, const Buffer& from) const;

 private:
  const Kernels* kernels_;
  void* stream_ = nullptr;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

using StreamGetter = int32_t (*)(int32_t device, void** stream);

TR_EXPORT void torch_rocal_use_gpu(const Kernels* kernels, StreamGetter current_stream);
// Null turns emulation off.
TR_EXPORT void torch_rocal_use_emulator(const Kernels* kernels);

}  // namespace torch_rocal
