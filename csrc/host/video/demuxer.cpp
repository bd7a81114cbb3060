#include "host/video/demuxer.h"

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

Demuxer::Demuxer(const char* path, bool probes)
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

Packet* Demuxer::read(StopFlag stop) {
  do {
    if (*stop) throw Fault{"reading was stopped"};
    ff.av_packet_unref(packet_.get());
    const int result = ff.av_read_frame(container_.get(), packet_.get());
    if (result == kEndOfFile) return nullptr;
    if (result != kTryAgain) checked(result, "it cannot be read to its end");
  } while (packet_->size == 0 || packet_->stream_index != track_->index);
  return packet_.get();
}

Packet* Demuxer::find(const Keyframe& key, bool is_numbered, StopFlag stop) {
  const bool goes_by_pts = is_mp4() || container_name().substr(0, 8) == "matroska";
  const int64_t time = (goes_by_pts && key.pts != kNoTime) || key.dts == kNoTime ? key.pts : key.dts;
  if (time == kNoTime || ff.av_seek_frame(container_.get(), track_->index, time, kSeekBackward) < 0) return nullptr;
  while (Packet* packet = read(stop)) {
    const bool is_there = key.position >= 0 && packet->position == key.position;
    const bool is_same = is_numbered ? is_there && (packet->dts == key.dts || !is_mp4()) : packet->pts == key.pts;
    if (is_same && (packet->flags & (kKeyPacket | kDiscardedPacket)) == kKeyPacket) return packet;
    if (packet->position > key.position) break;
  }
  return nullptr;
}

Owned<CodecContext> Demuxer::new_context() const {
  Owned<CodecContext> context = own(ff.avcodec_alloc_context3(codec_));
  checked(ff.avcodec_parameters_to_context(context.get(), track_->parameters), "its decoder cannot be set up");
  return context;
}

std::string Demuxer::form() const {
  const Owned<CodecContext> context = new_context();
  std::string form = std::string(codec_name()) + " " + std::to_string(track_->parameters->tag) + " ";
  for (const char* name : {"video_size", "pixel_format", "field_order", "has_b_frames", "color_range", "colorspace",
                           "color_primaries", "color_trc", "chroma_sample_location"}) {
    char* value = nullptr;
    checked(ff.av_opt_get(context.get(), name, 0, &value), "its decoder cannot be set up");
    const std::unique_ptr<char, void (*)(void*)> owned(value, ff.av_free);
    form.append(value).append(" ");
  }
  return form.append(header());
}

}  // namespace torch_rocal::video
