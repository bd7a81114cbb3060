#include "ops/backend.h"

#include <sys/mman.h>

#include <atomic>

namespace torch_rocal {
namespace {

using torch::stable::DeviceType;

std::atomic<const Kernels*> gpu_kernels, emulated_kernels;
std::atomic<StreamGetter> gpu_stream;

int32_t gpu_of(const Tensor& tensor) {
  require(tensor.is_cpu() || tensor.is_cuda(), "torch_rocal runs on the CPU and on ROCm and CUDA devices");
  return tensor.is_cpu() ? kCpu : tensor.get_device_index();
}

// Each large tensor on the CPU is new memory, and a fault for each small page takes longer than resampling into it.
Tensor on_huge_pages(Tensor tensor) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(tensor.data_ptr());
  const uintptr_t first = round_up(start, kHugePage);
  const uintptr_t end = (start + tensor.numel() * tensor.element_size()) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);  // Only a hint.
  return tensor;
}

}  // namespace

Backend::Backend(int32_t gpu)
    : kernels_(gpu == kCpu ? emulated_kernels.load() : gpu_kernels.load()),
      device_(gpu == kCpu ? DeviceType::CPU : DeviceType::CUDA, gpu) {
  if (gpu == kCpu) return;
  require(kernels_ != nullptr, "the GPU kernels are not loaded");
  guard_.emplace(gpu);
  TORCH_ERROR_CODE_CHECK(gpu_stream.load()(gpu, &stream_));
}

Backend::Backend(const Tensor& tensor) : Backend(gpu_of(tensor)) {}

Tensor Backend::empty(const std::vector<int64_t>& shape, ScalarType type, MemoryFormat format) const {
  try {
    Tensor tensor = torch::stable::empty(shape, type, std::nullopt, device_, std::nullopt, format);
    return on_cpu() ? on_huge_pages(std::move(tensor)) : tensor;
  } catch (const std::exception& error) {  // The stable interface does not keep the type of torch's own error.
    throw NoDeviceMemory(error.what());
  }
}

Tensor Backend::host_bytes(int64_t count) const {
  return torch::stable::empty({count}, ScalarType::Byte, std::nullopt, torch::stable::Device(DeviceType::CPU),
                              !on_cpu());
}

void Backend::upload(Tensor& to, int64_t offset, const Tensor& from) const {
  Tensor part = torch::stable::narrow(to, 0, offset, from.numel());
  torch::stable::copy_(part, from, true);
}

void Backend::upload(Tensor& to, int64_t offset, const Buffer& from) const {
  const Tensor pinned = host_bytes(int64_t(from.size()));
  std::memcpy(pinned.data_ptr(), from.data(), from.size());
  upload(to, offset, pinned);
}

void Backend::upload(Tensor& to, const uint8_t* records, const Uploads& uploads) const {
  uint8_t* const memory = bytes_of(to);
  for (const auto& run : uploads.runs()) kernels_->copy(memory + run.to, records + run.from, run.bytes, stream_);
}

void Backend::wait() const {
  if (!on_cpu()) kernels_->wait(stream_);
}

void torch_rocal_use_gpu(const Kernels* kernels, StreamGetter current_stream) {
  gpu_stream = current_stream;
  gpu_kernels = kernels;
}

void torch_rocal_use_emulator(const Kernels* kernels) { emulated_kernels = kernels; }

}  // namespace torch_rocal
