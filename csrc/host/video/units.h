// The NAL units of H.264 and HEVC, in packets and in a track's header.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "host/video/ffmpeg.h"

namespace torch_rocal::video {

enum class Unit { kSlice, kSequenceSet, kPictureSet, kMessages, kPadding, kOther };

inline int hevc_type_of(std::string_view unit) { return uint8_t(unit[0]) >> 1 & 63; }

class Syntax {
 public:
  // `header` is a configuration record of ISO 14496-15, or else units after start codes, as the packets then are.
  Syntax(bool is_hevc, std::string_view header);

  bool is_hevc() const { return is_hevc_; }
  Unit kind_of(std::string_view unit) const;
  // Whether a slice begins a picture that a new decoder can start from, with no earlier one to make up.
  bool is_clean_start(std::string_view slice) const;
  // Whether no other picture can refer to the one of this slice. HEVC's slices do not tell.
  bool is_unreferenced(std::string_view slice) const { return !is_hevc_ && (slice[0] & 0x60) == 0; }

  struct Units {
    std::vector<std::string_view> all;
    bool is_whole = true;  // Otherwise a length was wrong, and `all` has those up to there.
  };
  Units in_header() const;
  Units in(const Packet& packet) const;

 private:
  const bool is_hevc_;
  const std::string_view header_;
  size_t length_bytes_ = 0;  // Before each unit of a packet. Zero for start codes.
};

}  // namespace torch_rocal::video
