// FFmpeg's decoders for the CPU.
#pragma once

#include "host/video/decoder.h"
#include "host/video/demuxer.h"

namespace torch_rocal::video {

class SoftwareDecoder : public Decoder {
 public:
  // If it `is_strict`, it refuses the packets whose damage it would else hide without a trace.
  SoftwareDecoder(const Demuxer& demuxer, int threads, bool is_strict);

  int send(const Packet* packet, bool is_wanted) override;
  int receive(Picture& picture) override;
  bool reset() override;

  // For a survey, which looks at no pixels.
  void skip_filters();
  int64_t option(const char* name) const;

 private:
  const std::string codec_, header_;
  const Owned<CodecContext> context_;
  int64_t first_delay_ = 0;
  bool skips_ = false;
  bool is_reusable_;
};

}  // namespace torch_rocal::video
