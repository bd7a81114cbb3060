#include "host/video/source.h"

#include <sys/stat.h>

#include <cerrno>

namespace torch_rocal::video {
namespace {

// Each holds its frames itself. A playlist, a concatenation or a session description would open other resources.
constexpr char kContainers[] =
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,nut,ivf,obu,yuv4mpegpipe,h264,hevc,m4v,gif,dv,rm";

Owned<Container> open_container(const char* path, bool makes_up_times) {
  struct stat status;
  if (stat(path, &status) != 0) throw Fault{text_of(-errno)};
  if (!S_ISREG(status.st_mode)) throw Fault{"it is not a regular file"};  // A pipe would wait for ever.
  if (status.st_size == 0) throw Fault{"the file is empty"};
  Dictionary* options = nullptr;
  ff.av_dict_set(&options, "protocol_whitelist", "file", 0);
  ff.av_dict_set(&options, "format_whitelist", kContainers, 0);
  if (makes_up_times) ff.av_dict_set(&options, "fflags", "+genpts", 0);  // As PyAV does.
  Container* container = nullptr;
  const int result = ff.avformat_open_input(&container, (std::string("file:") + path).c_str(), nullptr, &options);
  ff.av_dict_free(&options);
  if (result == -EINVAL) throw Fault{"it is no video file, but a playlist or some other format"};
  checked(result, "it cannot be opened as a video");
  return Owned<Container>(container);
}

}  // namespace

Source::Source(const char* path, bool probes)
    : container_(open_container(path, probes)), packet_(own(ff.av_packet_alloc())) {
  if (probes || !is_mp4())
    checked(ff.avformat_find_stream_info(container_.get(), nullptr), "its tracks are unreadable");
  for (unsigned i = 0; i < container_->track_count; ++i) {
    Track* track = container_->tracks[i];
    int64_t disposition = 0;
    ff.av_opt_get_int(track, "disposition", 0, &disposition);
    if (track_ == nullptr && !(disposition & kAttachedPicture)) {
      const int found = ff.av_find_best_stream(container_.get(), kVideo, int(i), -1, &codec_, 0);
      if (found == kNoDecoder) throw Fault{"FFmpeg has no decoder for its video track"};
      if (found == int(i)) track_ = track;
    }
    if (track != track_) ff.av_opt_set_int(track, "discard", kDiscardAll, 0);
  }
  if (track_ == nullptr) throw Fault{"it has no video track, or its header is cut short"};
}

Packet* Source::read(StopFlag stop) {
  do {
    if (*stop) throw Fault{"reading was stopped"};
    ff.av_packet_unref(packet_.get());
    const int result = ff.av_read_frame(container_.get(), packet_.get());
    if (result == kEndOfFile) return nullptr;
    if (result != kTryAgain) checked(result, "it cannot be read to its end");
  } while (packet_->size == 0 || packet_->stream_index != track_->index);
  return packet_.get();
}

bool Source::seek(int64_t pts, int64_t dts) {
  const bool goes_by_pts = is_mp4() || container_name().substr(0, 8) == "matroska";
  const int64_t time = (goes_by_pts && pts != kNoTime) || dts == kNoTime ? pts : dts;
  return time != kNoTime && ff.av_seek_frame(container_.get(), track_->index, time, kSeekBackward) >= 0;
}

void Source::open_decoder(int threads, bool is_strict) {
  decoder_ = own(ff.avcodec_alloc_context3(codec_));
  skips_ = false;
  checked(ff.avcodec_parameters_to_context(decoder_.get(), track_->parameters), "its decoder cannot be set up");
  ff.av_opt_set_int(decoder_.get(), "threads", threads, 0);
  ff.av_opt_set_int(decoder_.get(), "max_pixels", kMaxPixels, 0);
  // The other decoders flag the frames that they mend, and would also refuse harmless flaws. But H.264's flag can come
  // too late from another thread. The cursor checks a refusal of several threads with one.
  const bool hides = codec_name() == "hevc" || codec_name() == "mjpeg" || (codec_name() == "h264" && threads > 1);
  if (is_strict && hides) ff.av_opt_set_int(decoder_.get(), "err_detect", kExplode, 0);
  checked(ff.avcodec_open2(decoder_.get(), codec_, nullptr), "its decoder cannot be opened");
}

int Source::send(const Packet* packet, bool skips_unless_referenced) {
  if (skips_unless_referenced != skips_) {
    skips_ = skips_unless_referenced;
    ff.av_opt_set_int(decoder_.get(), "skip_frame", skips_ ? kDiscardUnreferenced : kDiscardNothing, 0);
  }
  return ff.avcodec_send_packet(decoder_.get(), packet);
}

int64_t Source::decoder_option(const char* name) const {
  int64_t value = 0;
  ff.av_opt_get_int(decoder_.get(), name, 0, &value);
  return value;
}

}  // namespace torch_rocal::video
