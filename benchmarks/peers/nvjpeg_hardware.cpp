// Times nvjpegDecodeBatched on the hardware JPEG engines, from bytes in RAM to interleaved RGB on the device.
//
//   nvjpeg_hardware BATCH SWEEP_SECONDS SECONDS REPEATS THREADS... < list-of-files
//
// Tries each thread count for SWEEP_SECONDS, times the best REPEATS times for SECONDS, and prints the rates as JSON.
// Each thread has its own handle, state, stream and output, and goes round the list of files from its own start.

#include <cuda_runtime_api.h>
#include <nvjpeg.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t kChannels = 3;
constexpr size_t kImageAlignment = 256;
constexpr int kWarmUpBatches = 2;

[[noreturn]] void fail(const std::string& message) {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::_Exit(EXIT_FAILURE);  // Other threads may be inside the libraries, so run no destructors.
}

void check(cudaError_t status, const std::string& what) {
  if (status != cudaSuccess) fail(what + ": " + cudaGetErrorString(status));
}

void check(nvjpegStatus_t status, const std::string& what) {
  if (status == NVJPEG_STATUS_ARCH_MISMATCH) fail(what + ": this GPU has no hardware JPEG decoder");
  if (status == NVJPEG_STATUS_JPEG_NOT_SUPPORTED) fail(what + ": the hardware does not take one of the files");
  if (status != NVJPEG_STATUS_SUCCESS) fail(what + ": nvJPEG status " + std::to_string(status));
}

struct Jpeg {
  std::vector<unsigned char> bytes;
  size_t pitch;
  size_t decoded_bytes;
};

std::vector<Jpeg> read_files(std::istream& paths) {
  nvjpegHandle_t handle;
  check(nvjpegCreateSimple(&handle), "nvjpegCreateSimple");
  std::vector<Jpeg> files;
  for (std::string path; std::getline(paths, path);) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    if (!file) fail("cannot open " + path);
    std::vector<unsigned char> bytes(file.tellg());
    if (!file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), bytes.size())) fail("cannot read " + path);

    int components, widths[NVJPEG_MAX_COMPONENT], heights[NVJPEG_MAX_COMPONENT];
    nvjpegChromaSubsampling_t subsampling;
    check(nvjpegGetImageInfo(handle, bytes.data(), bytes.size(), &components, &subsampling, widths, heights), path);
    const size_t pitch = kChannels * widths[0];
    const size_t decoded_bytes = (pitch * heights[0] + kImageAlignment - 1) / kImageAlignment * kImageAlignment;
    files.push_back({std::move(bytes), pitch, decoded_bytes});
  }
  check(nvjpegDestroy(handle), "nvjpegDestroy");
  if (files.empty()) fail("no files were listed on standard input");
  return files;
}

// The most output that any run of `batch` files, going round the list, needs.
size_t largest_batch_bytes(const std::vector<Jpeg>& files, size_t batch) {
  size_t largest = 0;
  for (size_t first = 0; first < files.size(); ++first) {
    size_t total = 0;
    for (size_t i = 0; i < batch; ++i) total += files[(first + i) % files.size()].decoded_bytes;
    largest = std::max(largest, total);
  }
  return largest;
}

class Decoder {
 public:
  Decoder(const std::vector<Jpeg>& files, size_t batch, size_t first)
      : files_(files), next_(first), data_(batch), lengths_(batch), images_(batch) {
    check(nvjpegCreateEx(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr, NVJPEG_FLAGS_DEFAULT, &handle_), "nvjpegCreateEx");
    check(nvjpegJpegStateCreate(handle_, &state_), "nvjpegJpegStateCreate");
    check(nvjpegDecodeBatchedInitialize(handle_, state_, static_cast<int>(batch), 1, NVJPEG_OUTPUT_RGBI),
          "nvjpegDecodeBatchedInitialize");
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    check(cudaMalloc(&output_, largest_batch_bytes(files, batch)), "cudaMalloc");
    for (int i = 0; i < kWarmUpBatches; ++i) decode_batch();
  }

  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  ~Decoder() {
    nvjpegJpegStateDestroy(state_);
    nvjpegDestroy(handle_);
    cudaStreamDestroy(stream_);
    cudaFree(output_);
  }

  // Returns the number of images, once they are on the device.
  size_t decode_batch() {
    auto* output = static_cast<unsigned char*>(output_);
    for (size_t i = 0; i < images_.size(); ++i) {
      const Jpeg& file = files_[next_++ % files_.size()];
      data_[i] = file.bytes.data();
      lengths_[i] = file.bytes.size();
      images_[i].channel[0] = output;
      images_[i].pitch[0] = file.pitch;
      output += file.decoded_bytes;
    }
    check(nvjpegDecodeBatched(handle_, state_, data_.data(), lengths_.data(), images_.data(), stream_),
          "nvjpegDecodeBatched");
    check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
    return images_.size();
  }

 private:
  const std::vector<Jpeg>& files_;
  size_t next_;
  std::vector<const unsigned char*> data_;
  std::vector<size_t> lengths_;
  std::vector<nvjpegImage_t> images_;
  nvjpegHandle_t handle_ = nullptr;
  nvjpegJpegState_t state_ = nullptr;
  cudaStream_t stream_ = nullptr;
  void* output_ = nullptr;
};

using Decoders = std::vector<std::unique_ptr<Decoder>>;

// Runs each decoder on a thread for at least `seconds`.
double images_per_second(const Decoders& decoders, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [start] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::atomic<size_t> images{0};
  std::vector<std::thread> threads;
  for (const auto& decoder : decoders) {
    threads.emplace_back([&, decoder = decoder.get()] {
      do {
        images += decoder->decode_batch();
      } while (elapsed() < seconds);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return images / elapsed();
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kFirstThreadCount = 5;
  if (argc <= kFirstThreadCount) fail("usage: nvjpeg_hardware BATCH SWEEP_SECONDS SECONDS REPEATS THREADS... < files");
  const size_t batch = std::stoul(argv[1]);
  const double sweep_seconds = std::stod(argv[2]);
  const double seconds = std::stod(argv[3]);
  const int repeats = std::stoi(argv[4]);
  const std::vector<Jpeg> files = read_files(std::cin);

  Decoders decoders;
  const auto use_threads = [&](size_t count) {
    while (decoders.size() < count) {
      decoders.push_back(std::make_unique<Decoder>(files, batch, decoders.size() * batch));
    }
    decoders.resize(count);
  };

  size_t best_threads = 0;
  double best_rate = 0;
  std::printf("{\"sweep\": {");
  for (int i = kFirstThreadCount; i < argc; ++i) {
    use_threads(std::stoul(argv[i]));
    const double rate = images_per_second(decoders, sweep_seconds);
    std::printf("%s\"%zu\": %.1f", i > kFirstThreadCount ? ", " : "", decoders.size(), rate);
    if (rate > best_rate) {
      best_rate = rate;
      best_threads = decoders.size();
    }
  }

  use_threads(best_threads);
  std::printf("}, \"threads\": %zu, \"runs\": [", best_threads);
  for (int i = 0; i < repeats; ++i) std::printf("%s%.1f", i ? ", " : "", images_per_second(decoders, seconds));
  std::printf("]}\n");
}
