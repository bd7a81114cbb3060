// A local file's first video track, and a decoder for it.
#pragma once

#include <string_view>

#include "host/video/ffmpeg.h"

namespace torch_rocal::video {

// Python sets it from another thread, to have a call return soon.
using StopFlag = const volatile int32_t*;

class Source {
 public:
  // An MP4's header says all that a regular file needs, and reading on would decode frames. `probes` does so anyway.
  Source(const char* path, bool probes);

  // Null at the end. The packet is valid until the next call.
  Packet* read(StopFlag stop);
  // To a keyframe at or before that time, if the container can. Returns whether it tried.
  bool seek(int64_t pts, int64_t dts);

  // Starts afresh, since a flushed decoder may remember what it has seen. If it `is_strict`, it refuses the packets
  // whose damage it would else hide without a trace.
  void open_decoder(int threads, bool is_strict);
  // Null tells the decoder that nothing follows. Both return FFmpeg's result.
  int send(const Packet* packet, bool skips_unless_referenced = false);
  int receive(Picture& picture) { return ff.avcodec_receive_frame(decoder_.get(), &picture); }
  int64_t decoder_option(const char* name) const;

  bool is_mp4() const { return container_name().substr(0, 4) == "mov,"; }
  std::string_view container_name() const { return container_->format->name; }
  std::string_view codec_name() const { return codec_->name; }
  const Track& track() const { return *track_; }
  Rational nominal_rate() const { return ff.av_guess_frame_rate(container_.get(), track_, nullptr); }
  // A pixel's width over its height: the container's, or else the stream's. Zero if neither says.
  Rational aspect(const Picture& picture) const {
    return ff.av_guess_sample_aspect_ratio(container_.get(), track_, &picture);
  }

 private:
  Owned<Container> container_;
  Track* track_ = nullptr;
  const Named* codec_ = nullptr;
  Owned<CodecContext> decoder_;
  Owned<Packet> packet_;
  bool skips_ = false;
};

}  // namespace torch_rocal::video
