#include "ops/backend.h"

#include <atomic>

namespace torch_rocal {
namespace {

std::atomic<const Kernels*> gpu_kernels, emulated_kernels;
std::atomic<StreamGetter> gpu_stream;

}  // namespace

Backend::Backend(const Tensor& tensor) : kernels_(tensor.is_cpu() ? emulated_kernels.load() : gpu_kernels.load()) {
  if (tensor.is_cpu()) return;
  require(tensor.is_cuda(), "torch_rocal runs on the CPU and on ROCm and CUDA devices");
  require(kernels_ != nullptr, "the GPU kernels are not loaded");
  guard_.emplace(tensor.get_device_index());
  TORCH_ERROR_CODE_CHECK(gpu_stream.load()(tensor.get_device_index(), &stream_));
}

void Backend::upload(Tensor& to, int64_t offset, const Tensor& from) const {
  Tensor part = torch::stable::narrow(to, 0, offset, from.numel());
  torch::stable::copy_(part, from, true);
}

void Backend::upload(Tensor& to, int64_t offset, const Buffer& from) const {
  const torch::stable::Device cpu(torch::stable::DeviceType::CPU);
  const Tensor pinned = torch::stable::empty({int64_t(from.size())}, ScalarType::Byte, std::nullopt, cpu, !to.is_cpu());
  std::memcpy(pinned.data_ptr(), from.data(), from.size());
  upload(to, offset, pinned);
}

void torch_rocal_use_gpu(const Kernels* kernels, StreamGetter current_stream) {
  gpu_stream = current_stream;
  gpu_kernels = kernels;
}

void torch_rocal_use_emulator(const Kernels* kernels) { emulated_kernels = kernels; }

}  // namespace torch_rocal
