// Loaded in front of HIP's run-time, this runs no kernel, and notes what each launch asks for. The compiler cannot
// tell that, since the kernels' shared memory is sized at their launch.
#include <cstring>
#include <map>
#include <string>

namespace {

struct Extent {
  unsigned x, y, z;
};

struct Configuration {
  Extent blocks, threads;
  size_t shared_bytes;
  void* stream;
};

thread_local Configuration configuration;
std::map<const void*, std::string> names;
std::string launches;  // The probes launch from one thread at a time, but for the loader's, which is left out.

}  // namespace

extern "C" {

// A line for each: the kernel's symbol, its threads and its bytes of shared memory.
const char* noted_launches() { return launches.c_str(); }

void __hipRegisterFunction(void*, const void* function, char*, const char* name) { names[function] = name; }

int __hipPushCallConfiguration(Extent blocks, Extent threads, size_t shared_bytes, void* stream) {
  configuration = {blocks, threads, shared_bytes, stream};
  return 0;
}

int __hipPopCallConfiguration(Extent* blocks, Extent* threads, size_t* shared_bytes, void** stream) {
  *blocks = configuration.blocks, *threads = configuration.threads;
  *shared_bytes = configuration.shared_bytes, *stream = configuration.stream;
  return 0;
}

int hipLaunchKernel(const void* function, Extent, Extent threads, void**, size_t shared_bytes, void*) {
  launches += names.at(function) + " " + std::to_string(threads.x) + " " + std::to_string(shared_bytes) + "\n";
  return 0;
}

int hipMemcpyAsync(void* to, const void* from, size_t bytes, int, void*) { return std::memcpy(to, from, bytes), 0; }
int hipMemsetAsync(void* to, int value, size_t bytes, void*) { return std::memset(to, value, bytes), 0; }
int hipGetLastError() { return 0; }
int hipThreadExchangeStreamCaptureMode(int*) { return 0; }
}
