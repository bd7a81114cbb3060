#include "host/video/parameters.h"

namespace torch_rocal::video {
namespace {

using Text = std::string_view;

// The kinds of NAL unit, by table 7-1 of H.264 and of H.265.
enum class Unit { kSlice, kSequenceSet, kPictureSet, kOther };

Unit kind_of(Text unit, bool is_hevc) {
  const int type = is_hevc ? uint8_t(unit[0]) >> 1 & 63 : unit[0] & 31, sequence = is_hevc ? 33 : 7;
  if (type == sequence || type == sequence + 1) return type == sequence ? Unit::kSequenceSet : Unit::kPictureSet;
  return type <= (is_hevc ? 31 : 5) ? Unit::kSlice : Unit::kOther;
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

}  // namespace

int64_t parameters_in(const Packet& packet, const Source& source) {
  const Parameters& own = *source.track().parameters;
  const Text header(own.header, size_t(own.header_size)), new_header = side_data(packet, kNewHeader);
  bool changes = !side_data(packet, kPalette).empty() || (!new_header.empty() && new_header != header);
  bool has_sequence_set = false, has_picture_set = false;
  const bool is_hevc = source.codec_name() == "hevc";
  if (is_hevc || source.codec_name() == "h264") {
    const size_t at = is_hevc ? 21 : 4;  // Of lengthSizeMinusOne, in ISO 14496-15's configuration records.
    const size_t length_bytes = header.size() > at && header[0] == 1 ? (header[at] & 3) + 1 : 0;
    Text rest(reinterpret_cast<const char*>(packet.data), size_t(packet.size));
    for (Text unit; !(unit = next_unit(rest, length_bytes)).empty();) {
      const Unit kind = kind_of(unit, is_hevc);
      if (kind == Unit::kSlice) break;
      has_sequence_set |= kind == Unit::kSequenceSet, has_picture_set |= kind == Unit::kPictureSet;
      changes |= kind != Unit::kOther && header.find(unit) == Text::npos;
    }
  }
  return (changes ? kChangesParameters : 0) | (has_sequence_set && has_picture_set ? kHasAllParameters : 0);
}

}  // namespace torch_rocal::video
