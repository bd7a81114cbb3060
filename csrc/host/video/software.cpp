#include "host/video/software.h"

#include "host/video/parameters.h"

namespace torch_rocal::video {

SoftwareDecoder::SoftwareDecoder(const Demuxer& demuxer, int threads, bool is_strict)
    : codec_(demuxer.codec_name()),
      header_(demuxer.header()),
      context_(demuxer.new_context()),
      // A keyframe of these depends on nothing before it, but for what `leaves_a_trace` finds.
      is_reusable_(codec_ == "h264" || codec_ == "hevc" || codec_ == "vp9" || codec_ == "libdav1d") {
  ff.av_opt_set_int(context_.get(), "threads", threads, 0);
  ff.av_opt_set_int(context_.get(), "max_pixels", kMaxPixels, 0);
  // The other decoders flag the frames that they mend, and would also refuse harmless flaws. But H.264's flag can come
  // too late from another thread. The cursor checks a refusal of several threads with one.
  const bool hides = codec_ == "hevc" || codec_ == "mjpeg" || (codec_ == "h264" && threads > 1);
  if (is_strict && hides) ff.av_opt_set_int(context_.get(), "err_detect", kExplode, 0);
  checked(ff.avcodec_open2(context_.get(), nullptr, nullptr), "its decoder cannot be opened");
  first_delay_ = option("has_b_frames");
  is_reusable_ &= codec_ != "hevc" || !has_lasting_messages(header_);
}

int SoftwareDecoder::send(const Packet* packet, bool is_wanted) {
  if (skips_ == is_wanted) {
    skips_ = !is_wanted;
    ff.av_opt_set_int(context_.get(), "skip_frame", skips_ ? kDiscardUnreferenced : kDiscardNothing, 0);
  }
  const int result = ff.avcodec_send_packet(context_.get(), packet);
  is_reusable_ = is_reusable_ && result >= 0 && (packet == nullptr || !leaves_a_trace(*packet, codec_, header_));
  return result;
}

int SoftwareDecoder::receive(Picture& picture) {
  const int result = ff.avcodec_receive_frame(context_.get(), &picture);
  is_reusable_ &= result >= 0 ? !is_mended(picture) : result == kTryAgain || result == kEndOfFile;
  return result;
}

bool SoftwareDecoder::reset() {
  // Flushing alone would leave HEVC's finished frames to come out later.
  if (is_reusable_) ff.avcodec_send_packet(context_.get(), nullptr);
  for (const Owned<Picture> left = own(ff.av_frame_alloc()); is_reusable_ && receive(*left) >= 0;) continue;
  if (!is_reusable_) return false;
  ff.avcodec_flush_buffers(context_.get());
  // That leaves how far a stream of H.264 was seen to reorder.
  return codec_ != "h264" || ff.av_opt_set_int(context_.get(), "has_b_frames", first_delay_, 0) >= 0;
}

void SoftwareDecoder::skip_filters() {
  ff.av_opt_set_int(context_.get(), "skip_loop_filter", kDiscardAll, 0);
  is_reusable_ = false;
}

int64_t SoftwareDecoder::option(const char* name) const {
  int64_t value = 0;
  ff.av_opt_get_int(context_.get(), name, 0, &value);
  return value;
}

}  // namespace torch_rocal::video
