// One GPU as its video decoders see it: the driver's functions, and the context that torch uses too.
#pragma once

#include "host/nvdec/driver.h"
#include "host/video/ffmpeg.h"

namespace torch_rocal::nvdec {

using video::Fault;

class Gpu : public Functions {
 public:
  // The two are handles of loaded libraries. Throws a `Fault`, as all of this folder does.
  Gpu(void* cuda, void* cuvid, int index);

  int count_engines() const;
  void check(int result, const char* doing) const;

  // The driver's calls need one on their thread.
  class Current {
   public:
    explicit Current(const Gpu& gpu) : gpu_(gpu), is_pushed_(gpu.cuCtxPushCurrent_v2(gpu.context_) == 0) {}
    Current(const Current&) = delete;
    ~Current() {
      if (void* popped = nullptr; is_pushed_) gpu_.cuCtxPopCurrent_v2(&popped);
    }

   private:
    const Gpu& gpu_;
    const bool is_pushed_;
  };

 private:
  void* context_ = nullptr;
};

}  // namespace torch_rocal::nvdec
