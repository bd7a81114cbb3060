// The packets of a local file's first video track.
#pragma once

#include <string_view>

#include "host/video/ffmpeg.h"

namespace torch_rocal::video {

// Python sets it from another thread, to have a call return soon.
using StopFlag = const volatile int32_t*;

class Demuxer {
 public:
  // An MP4's header says all that a regular file needs, and reading on would decode frames. `probes` does so anyway.
  Demuxer(const char* path, bool probes);

  // Null at the end. The packet is valid until the next call.
  Packet* read(StopFlag stop);
  // To a keyframe at or before that time, if the container can. Returns whether it tried.
  bool seek(int64_t pts, int64_t dts);

  // For the track's codec and with its parameters, but not yet open.
  Owned<CodecContext> new_context() const;
  // All of those that bear on its pixels. Tracks of one form set up a decoder alike.
  std::string form() const;

  bool is_mp4() const { return container_name().substr(0, 4) == "mov,"; }
  std::string_view container_name() const { return container_->format->name; }
  std::string_view codec_name() const { return codec_->name; }
  std::string_view header() const { return {track_->parameters->header, size_t(track_->parameters->header_size)}; }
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
  Owned<Packet> packet_;
};

}  // namespace torch_rocal::video
