// Where an operator runs: in a kernel library, which Python hands over once it is loaded, or on the CPU.
#pragma once

#include <torch/csrc/stable/accelerator.h>

#include "common/kernels.h"
#include "host/bytes.h"
#include "host/uploads.h"
#include "ops/tensors.h"

namespace torch_rocal {

using torch::headeronly::MemoryFormat;

constexpr int32_t kCpu = -1;  // In place of a GPU's index.

// Makes the device the current one for as long as it lives.
class Backend {
 public:
  explicit Backend(int32_t gpu);
  explicit Backend(const Tensor& tensor);

  bool on_cpu() const { return !guard_; }
  // Null for the CPU back end.
  const Kernels* kernels() const { return kernels_; }
  void* stream() const { return stream_; }

  Tensor empty(const std::vector<int64_t>& shape, ScalarType type,
               MemoryFormat format = MemoryFormat::Contiguous) const;
  Tensor bytes(int64_t count) const { return empty({count}, ScalarType::Byte); }
  // Pinned, for a GPU.
  Tensor host_bytes(int64_t count) const;

  // These queue a copy into the byte tensor `to`, at `offset`. Torch keeps pinned memory alive until it is done.
  void upload(Tensor& to, int64_t offset, const Tensor& from) const;
  void upload(Tensor& to, int64_t offset, const Buffer& from) const;
  // The caller keeps `records` alive.
  void upload(Tensor& to, const uint8_t* records, const Uploads& uploads) const;
  // Sleeps until the stream's work is done.
  void wait() const;

 private:
  const Kernels* kernels_;
  void* stream_ = nullptr;
  torch::stable::Device device_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

using StreamGetter = int32_t (*)(int32_t device, void** stream);

TR_EXPORT void torch_rocal_use_gpu(const Kernels* kernels, StreamGetter current_stream);
// Null turns emulation off.
TR_EXPORT void torch_rocal_use_emulator(const Kernels* kernels);

}  // namespace torch_rocal
