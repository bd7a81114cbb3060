// The packets of a local file's first video track.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "host/video/ffmpeg.h"

namespace torch_rocal::video {

// Python sets it from another thread, to have a call return soon.
using StopFlag = const volatile int32_t*;

// Python fills it in, as a row of int64.
struct Keyframe {
  int64_t frame, packet, pts, dts, position;
};

// The number of the last one up to that frame. They are in order, and the first has frame zero.
inline size_t keyframe_for(int64_t frame, std::span<const Keyframe> keyframes) {
  return std::ranges::upper_bound(keyframes, frame, {}, &Keyframe::frame) - keyframes.begin() - 1;
}

class Demuxer {
 public:
  // An MP4's header says all that a regular file needs, and reading on would decode frames. `probes` does so anyway.
  Demuxer(const char* path, bool probes);

  // Null at the end. The packet is valid until the next call.
  Packet* read(StopFlag stop);
  // Seeks to that keyframe and reads it; null if the container cannot. If it `is_numbered`, its pts tells nothing.
  Packet* find(const Keyframe& key, bool is_numbered, StopFlag stop);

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
