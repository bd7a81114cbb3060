#include "host/video/parameters.h"

#include <algorithm>
#include <charconv>

namespace torch_rocal::video {
namespace {

using Text = std::string_view;

// The kinds of NAL unit, by table 7-1 of H.264 and of H.265.
enum class Unit { kSlice, kSequenceSet, kPictureSet, kMessages, kPadding, kOther };

Unit kind_of(Text unit, bool is_hevc) {
  const int type = is_hevc ? uint8_t(unit[0]) >> 1 & 63 : unit[0] & 31, sequence = is_hevc ? 33 : 7;
  if (type == sequence || type == sequence + 1) return type == sequence ? Unit::kSequenceSet : Unit::kPictureSet;
  if (is_hevc ? type == 39 || type == 40 : type == 6) return Unit::kMessages;
  if (is_hevc ? type == 35 || type == 38 : type == 9 || type == 12) return Unit::kPadding;  // Delimiters and filler.
  return type <= (is_hevc ? 31 : 5) ? Unit::kSlice : Unit::kOther;
}

size_t length_bytes_in(Text header, bool is_hevc) {
  const size_t at = is_hevc ? 21 : 4;  // Of lengthSizeMinusOne, in ISO 14496-15's configuration records.
  return header.size() > at && header[0] == 1 ? (header[at] & 3) + 1 : 0;
}

// Units follow their lengths, or with a `length_bytes` of zero, start codes. Empty at the end.
Text next_unit(Text& rest, size_t length_bytes) {
  constexpr Text kStartCode("\0\0\1", 3);
  size_t start = length_bytes, size = 0;
  if (length_bytes == 0) {
    if ((start = rest.find(kStartCode)) == Text::npos) return {};
    start += kStartCode.size();
    size = lesser(rest.find(kStartCode, start), rest.size()) - start;
  }
  if (start > rest.size()) return {};
  for (size_t i = 0; i < length_bytes; ++i) size = size << 8 | uint8_t(rest[i]);
  const Text unit = rest.substr(start, size);
  rest.remove_prefix(start + unit.size());
  return unit.substr(0, unit.find_last_not_of('\0') + 1);
}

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
  const bool is_hevc = codec == "hevc";
  if (!is_hevc && codec != "h264") return false;
  Text rest(reinterpret_cast<const char*>(packet.data), size_t(packet.size));
  for (Text unit; !(unit = next_unit(rest, length_bytes_in(header, is_hevc))).empty();) {
    const Unit kind = kind_of(unit, is_hevc);
    if (kind == Unit::kSlice || kind == Unit::kPadding) continue;
    if (kind == Unit::kMessages ? !has_passing_messages(unit, is_hevc) : header.find(unit) == Text::npos) return true;
  }
  return false;
}

bool has_lasting_messages(Text header) {
  const auto lasts = [](Text unit) {
    return kind_of(unit, true) == Unit::kMessages && !has_passing_messages(unit, true);
  };
  if (length_bytes_in(header, true) == 0) {
    for (Text unit; !(unit = next_unit(header, 0)).empty();) {
      if (lasts(unit)) return true;
    }
    return false;
  }
  constexpr size_t kFirstArray = 23;  // Each has a type, a count of two bytes, and its units.
  for (header.remove_prefix(lesser(kFirstArray, header.size())); header.size() >= 3;) {
    int count = uint8_t(header[1]) << 8 | uint8_t(header[2]);
    for (header.remove_prefix(3); count > 0; --count) {
      if (const Text unit = next_unit(header, 2); unit.empty() || lasts(unit)) return true;
    }
  }
  return false;
}

int64_t parameters_in(const Packet& packet, const Demuxer& demuxer) {
  const Text header = demuxer.header();
  bool changes = has_new_header(packet, header);
  bool has_sequence_set = false, has_picture_set = false;
  const bool is_hevc = demuxer.codec_name() == "hevc";
  if (is_hevc || demuxer.codec_name() == "h264") {
    const size_t length_bytes = length_bytes_in(header, is_hevc);
    Text rest(reinterpret_cast<const char*>(packet.data), size_t(packet.size));
    for (Text unit; !(unit = next_unit(rest, length_bytes)).empty();) {
      const Unit kind = kind_of(unit, is_hevc);
      if (kind == Unit::kSlice) break;
      has_sequence_set |= kind == Unit::kSequenceSet, has_picture_set |= kind == Unit::kPictureSet;
      changes |= (kind == Unit::kSequenceSet || kind == Unit::kPictureSet) && header.find(unit) == Text::npos;
    }
  }
  return (changes ? kChangesParameters : 0) | (has_sequence_set && has_picture_set ? kHasAllParameters : 0);
}

}  // namespace torch_rocal::video
