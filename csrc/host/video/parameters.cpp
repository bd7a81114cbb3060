#include "host/video/parameters.h"

#include <algorithm>
#include <charconv>

#include "host/video/units.h"

namespace torch_rocal::video {
namespace {

using Text = std::string_view;

Text side_data(const Packet& packet, int type) {
  size_t size = 0;
  const char* data = ff.av_packet_get_side_data(&packet, type, &size);
  return {data, size};
}

bool has_new_header(const Packet& packet, Text header) {
  const Text new_header = side_data(packet, kNewHeader);
  return !side_data(packet, kPalette).empty() || (!new_header.empty() && new_header != header);
}

// FFmpeg imitates the faults of an x264 before build 151 from the message that names it on, whatever is flushed.
bool names_faulty_encoder(Text unit) {
  constexpr Text kName = "x264 - core ";
  const size_t at = unit.find(kName);
  if (at == Text::npos) return false;
  int build = 0;
  std::from_chars(unit.data() + at + kName.size(), unit.data() + unit.size(), build);
  return build < 151;
}

// Whether its SEI messages are all about buffering, timing, filler, the encoder, recovery, checksums or displays, by
// annex D. Others, such as those of film grain or another transfer curve, hold for later frames.
bool has_passing_messages(Text unit, bool is_hevc) {
  constexpr size_t kPassing[] = {0, 1, 3, 5, 6, 132, 137, 144};
  size_t at = is_hevc ? 2 : 1;
  const auto next_byte = [&]() -> size_t {
    if (at >= 2 && at < unit.size() && unit.substr(at - 2, 3) == Text("\0\0\3", 3)) ++at;  // An escape.
    return at < unit.size() ? uint8_t(unit[at++]) : 0;
  };
  const auto next_number = [&] {
    for (size_t sum = 0;;) {
      const size_t byte = next_byte();
      if (sum += byte; byte != 255) return sum;
    }
  };
  while (at + 1 < unit.size()) {  // The last byte ends the unit.
    if (std::count(std::begin(kPassing), std::end(kPassing), next_number()) == 0) return false;
    for (size_t left = next_number(); left > 0 && at < unit.size(); --left) next_byte();
  }
  return !names_faulty_encoder(unit);
}

}  // namespace

bool leaves_a_trace(const Packet& packet, Text codec, Text header) {
  if (has_new_header(packet, header)) return true;
  if (codec != "hevc" && codec != "h264") return false;
  const Syntax syntax(codec == "hevc", header);
  return std::ranges::any_of(syntax.in(packet).all, [&](Text unit) {
    const Unit kind = syntax.kind_of(unit);
    if (kind == Unit::kSlice || kind == Unit::kPadding) return false;
    return kind == Unit::kMessages ? !has_passing_messages(unit, syntax.is_hevc()) : header.find(unit) == Text::npos;
  });
}

bool has_lasting_messages(Text header) {
  const Syntax syntax(true, header);
  const auto lasts = [&](Text unit) {
    return syntax.kind_of(unit) == Unit::kMessages && !has_passing_messages(unit, true);
  };
  const Syntax::Units units = syntax.in_header();
  return !units.is_whole || std::ranges::any_of(units.all, lasts);
}

int64_t parameters_in(const Packet& packet, const Demuxer& demuxer) {
  const Text header = demuxer.header();
  bool changes = has_new_header(packet, header);
  bool has_sequence_set = false, has_picture_set = false;
  const bool is_hevc = demuxer.codec_name() == "hevc";
  if (is_hevc || demuxer.codec_name() == "h264") {
    const Syntax syntax(is_hevc, header);
    for (const Text unit : syntax.in(packet).all) {
      const Unit kind = syntax.kind_of(unit);
      if (kind == Unit::kSlice) break;
      has_sequence_set |= kind == Unit::kSequenceSet, has_picture_set |= kind == Unit::kPictureSet;
      changes |= (kind == Unit::kSequenceSet || kind == Unit::kPictureSet) && header.find(unit) == Text::npos;
    }
  }
  return (changes ? kChangesParameters : 0) | (has_sequence_set && has_picture_set ? kHasAllParameters : 0);
}

}  // namespace torch_rocal::video
