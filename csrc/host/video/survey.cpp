// Reads a video from front to back, for its index.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "host/video/parameters.h"
#include "host/video/software.h"

namespace torch_rocal::video {
namespace {

struct Survey {
  std::string facts;  // Lines of `name=value`. After a fault, that is the only one.
  // The pts, dts, position and flags of each packet; and the packet that each decoded frame came of.
  std::vector<int64_t> tables[2];

  void note(const char* name, std::string_view value) { facts.append(name).append("=").append(value).append("\n"); }
  void note(const char* name, int64_t value) { note(name, std::to_string(value)); }
  void note(const char* name, Rational value) {
    note(name, std::to_string(value.num) + "/" + std::to_string(value.den));
  }
};

std::array<int64_t, 5> form_of(const SoftwareDecoder& decoder, const Picture& picture) {
  return {picture.height, picture.width, picture.format, decoder.option("colorspace"),
          decoder.option("color_range") == kFullRange};
}

void describe(const Demuxer& demuxer, const SoftwareDecoder& decoder, const Picture& picture, Survey& survey) {
  const char* format = ff.av_get_pix_fmt_name(picture.format);
  survey.note("format", format == nullptr ? "" : format);
  survey.note("height", picture.height);
  survey.note("width", picture.width);
  survey.note("aspect", demuxer.aspect(picture));
  for (const char* name : {"colorspace", "field_order"}) survey.note(name, decoder.option(name));
  int32_t matrix[9] = {1, 0, 0, 0, 1};
  const SideData* side = ff.av_frame_get_side_data(&picture, kDisplayMatrix);
  if (side != nullptr && side->size >= sizeof(matrix)) std::memcpy(matrix, side->data, sizeof(matrix));
  std::string corner;
  for (int i : {0, 1, 3, 4}) corner += std::to_string(matrix[i]) + " ";
  survey.note("display", corner);
}

void run(const char* path, int64_t most_frames, bool reads_on, int threads, StopFlag stop, Survey& survey) {
  Demuxer demuxer(path, most_frames < 0);
  // On threads, other decoders might tell of damage beyond the frames that were asked for.
  if (most_frames >= 0 && demuxer.codec_name() != "h264" && demuxer.codec_name() != "hevc") threads = 1;
  SoftwareDecoder decoder(demuxer, threads, false);
  decoder.skip_filters();
  const Owned<Picture> picture = own(ff.av_frame_alloc());
  auto& [packets, frames] = survey.tables;
  const auto is_decoding = [&, &frames = frames] { return int64_t(frames.size()) != most_frames; };
  int64_t count = 0, last_pts = kNoTime, last_duration = 0;
  int error = 0;
  std::array<int64_t, 5> first_form{};
  bool changes_form = false;
  for (bool has_ended = false; !has_ended && (reads_on || is_decoding()); ++count) {
    Packet* packet = demuxer.read(stop);
    has_ended = packet == nullptr;
    if (packet != nullptr) {
      packets.insert(packets.end(),
                     {packet->pts, packet->dts, packet->position, packet->flags | parameters_in(*packet, demuxer)});
      if (packet->pts > last_pts && !(packet->flags & kDiscardedPacket)) {
        last_pts = packet->pts, last_duration = packet->duration;
      }
      packet->pts = count;
    }
    if (!is_decoding()) continue;
    error = lesser(error, decoder.send(packet, true));
    // A decoder on threads reports its errors here, one for each packet that it holds.
    for (int failures = 0, result; is_decoding() && failures <= threads;) {
      if ((result = decoder.receive(*picture)) == kTryAgain || result == kEndOfFile) break;
      error = lesser(error, result);
      failures += result < 0;
      if (result < 0) continue;
      const auto form = form_of(decoder, *picture);
      if (frames.empty()) describe(demuxer, decoder, *picture, survey), first_form = form;
      changes_form |= form != first_form;
      frames.push_back(picture->pts);
    }
  }
  const int64_t listed = demuxer.is_mp4() ? ff.avformat_index_get_entries_count(&demuxer.track()) : 0;
  survey.note("listed", listed);
  survey.note("last_duration", last_duration);
  survey.note("changes_form", changes_form);
  survey.note("error", error < 0 ? text_of(error) : "");
  survey.note("container", demuxer.container_name());
  survey.note("codec", demuxer.codec_name());
  survey.note("tick", demuxer.track().time_base);
  survey.note("rate", demuxer.nominal_rate());
}

}  // namespace

// Decodes only the first `most_frames`, unless that is negative, and then lists the other packets if it `reads_on`.
// Null if out of memory.
TR_EXPORT void* torch_rocal_survey(const char* path, int64_t most_frames, bool reads_on, int threads, StopFlag stop) {
  try {
    auto survey = std::make_unique<Survey>();
    try {
      run(path, most_frames, reads_on, threads, stop, *survey);
    } catch (const Fault& fault) {
      *survey = {};
      survey->note("fault", fault.cause);
    }
    return survey.release();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

TR_EXPORT const char* torch_rocal_survey_facts(void* survey) { return static_cast<Survey*>(survey)->facts.c_str(); }

TR_EXPORT const void* torch_rocal_survey_table(void* survey, int number, int64_t* bytes) {
  const std::vector<int64_t>& table = static_cast<Survey*>(survey)->tables[number];
  *bytes = int64_t(table.size() * sizeof(int64_t));
  return table.data();
}

TR_EXPORT void torch_rocal_survey_free(void* survey) { delete static_cast<Survey*>(survey); }

}  // namespace torch_rocal::video
