// Takes chosen frames of regular videos through a decoder of NVDEC, for ctypes.
//
// It gives up at anything unusual, and says why. The CPU then decodes those frames, and judges any damage.
#include <map>
#include <optional>
#include <utility>

#include "host/nvdec/decoder.h"
#include "host/nvdec/references.h"
#include "host/video/cursor.h"
#include "host/video/parameters.h"
#include "host/video/units.h"

namespace torch_rocal::nvdec {
namespace {

using namespace video;

constexpr char kUnusual[] = "it has packets that only FFmpeg can judge";

// One visit to one video.
class Feeder {
 public:
  Feeder(Demuxer& demuxer, Decoder& decoder, const Planes& planes, StopFlag stop)
      : demuxer_(demuxer),
        decoder_(decoder),
        planes_(planes),
        stop_(stop),
        syntax_(demuxer.codec_name() == "hevc", demuxer.header()) {
    if (syntax_.is_hevc()) references_.emplace(syntax_.in_header());
  }

  // `wants` are in the order of their frames.
  void read(std::span<const Keyframe> keyframes, std::span<const Want> wants) {
    for (const Want& want : wants) unfed_[want.stamp].push_back(want.destination);
    for (const Want& want : wants) {
      if (!unfed_.count(want.stamp)) continue;
      const size_t key = keyframe_for(want.frame, keyframes);
      if (next_packet_ == 0 || keyframes[key].packet > next_packet_) restart(keyframes[key], key == 0);
      while (unfed_.count(want.stamp)) feed(demuxer_.read(stop_), false);
    }
    decoder_.finish();
  }

 private:
  void restart(const Keyframe& key, bool is_first) {
    decoder_.finish();
    decoder_.start(syntax_.is_hevc() ? kHevc : kH264, planes_);
    if (references_) references_->forget();
    next_packet_ = key.packet, first_stamp_ = is_first ? INT64_MIN : key.pts;
    feed(is_first ? demuxer_.read(stop_) : demuxer_.find(key, false, stop_), true);
  }

  void feed(const Packet* packet, bool is_start) {
    if (packet == nullptr) throw Fault{"a frame is not where its index has it"};
    ++next_packet_;
    const Syntax::Units units = syntax_.in(*packet);
    const auto is_slice = [&](std::string_view unit) { return syntax_.kind_of(unit) == Unit::kSlice; };
    const auto slice = std::ranges::find_if(units.all, is_slice);
    if (!units.is_whole || slice == units.all.end() ||
        leaves_a_trace(*packet, demuxer_.codec_name(), demuxer_.header())) {
      throw Fault{kUnusual};
    }
    if (is_start && !syntax_.is_clean_start(*slice)) throw Fault{"its groups of pictures are open"};
    auto wanted = unfed_.extract(packet->pts);
    // In HEVC, no later frame refers to those that are shown before their keyframe.
    const bool is_idle =
        references_ ? packet->flags & kDisposablePacket || packet->pts < first_stamp_ : syntax_.is_unreferenced(*slice);
    if (is_idle && !is_start && wanted.empty()) return;
    if (references_ && !references_->follow(*slice)) throw Fault{kLostReference};
    picture_.clear();
    if (is_start) append(syntax_.in_header());
    append(units);
    decoder_.send(picture_, wanted.empty() ? Decoder::Places() : std::move(wanted.mapped()));
  }

  void append(const Syntax::Units& units) {
    if (!units.is_whole) throw Fault{kUnusual};
    for (const std::string_view unit : units.all) picture_.append("\0\0\0\1", 4).append(unit);
  }

  Demuxer& demuxer_;
  Decoder& decoder_;
  const Planes planes_;
  const StopFlag stop_;
  const Syntax syntax_;
  std::optional<References> references_;      // For HEVC. Those of H.264 are checked by the driver.
  std::map<int64_t, Decoder::Places> unfed_;  // By their stamps.
  int64_t next_packet_ = 0, first_stamp_ = INT64_MIN;
  std::string picture_;
};

struct Session {
  const Gpu& gpu;
  const Decoder::Allowance allows;
  std::map<std::pair<bool, int64_t>, Decoder> decoders;  // By whether it is for HEVC, and the bytes of a sample.
  std::optional<Demuxer> demuxer;
  std::string form;
};

// Null, or the cause of its failure, which is valid until this thread's next call.
template <class Call>
const char* attempt(Call call) {
  thread_local std::string cause;
  try {
    return call(), nullptr;
  } catch (Fault& fault) {
    return (cause = std::move(fault.cause)).c_str();
  } catch (const std::bad_alloc&) {
    return "the host has no memory left";
  }
}

}  // namespace

// Those that return text return null, or else why they failed. The GPU lasts as long as the process.
TR_EXPORT const char* torch_rocal_nvdec_gpu(void* cuda, void* cuvid, int index, Gpu** gpu, int* engines) {
  return attempt([&] {
    auto made = std::make_unique<Gpu>(cuda, cuvid, index);
    *engines = made->count_engines();
    *gpu = made.release();
  });
}

// Null if out of memory.
TR_EXPORT void* torch_rocal_nvdec_new(const Gpu* gpu, Decoder::Allowance allows) {
  return new (std::nothrow) Session{*gpu, allows, {}, {}, {}};
}

// It also lets this thread allocate and wait while another captures a graph. The form is valid until the next call.
TR_EXPORT const char* torch_rocal_nvdec_open(Session* session, const char* path, const char** form, int64_t* size) {
  return attempt([&] {
    int mode = kRelaxedCapture;
    session->gpu.cuThreadExchangeStreamCaptureMode(&mode);
    const Demuxer& demuxer = session->demuxer.emplace(path, false);
    const bool is_hevc = demuxer.codec_name() == "hevc";
    if (!is_hevc && demuxer.codec_name() != "h264") throw Fault{"NVDEC reports damage only in H.264 and HEVC"};
    if (is_hevc && has_lasting_messages(demuxer.header())) throw Fault{kUnusual};
    session->form = demuxer.form();
    *form = session->form.data(), *size = session->form.size();
  });
}

// Of the video that was just opened. The destinations of `wants` are on the device.
TR_EXPORT const char* torch_rocal_nvdec_read(Session* session, const Keyframe* keyframes, size_t keyframe_count,
                                             const Planes* planes, const Want* wants, size_t count, StopFlag stop) {
  const Gpu::Current current(session->gpu);
  const char* cause = attempt([&] {
    const std::pair kind(session->demuxer->codec_name() == "hevc", planes->sample_bytes);
    Decoder& decoder = session->decoders.try_emplace(kind, session->gpu, session->allows).first->second;
    Feeder(*session->demuxer, decoder, *planes, stop).read({keyframes, keyframe_count}, {wants, count});
  });
  for (auto& [_, decoder] : session->decoders) decoder.abandon();
  return cause;
}

TR_EXPORT void torch_rocal_nvdec_close(Session* session) { session->demuxer.reset(); }

TR_EXPORT void torch_rocal_nvdec_free(Session* session) {
  const Gpu::Current current(session->gpu);
  delete session;
}

}  // namespace torch_rocal::nvdec
