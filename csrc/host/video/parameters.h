// Finds what a packet tells the decoder for good. A seek past such a packet would lose it, and a decoder that has
// seen one is no longer as good as new.
#pragma once

#include "host/video/demuxer.h"

namespace torch_rocal::video {

// They join a packet's own flags in a survey.
constexpr int64_t kChangesParameters = int64_t(1) << 32;  // From those in the file's header.
constexpr int64_t kHasAllParameters = int64_t(1) << 33;

int64_t parameters_in(const Packet& packet, const Demuxer& demuxer);

// Whether a decoder that began with `header` may remember something of this packet after it is flushed.
bool leaves_a_trace(const Packet& packet, std::string_view codec, std::string_view header);
// Whether a header of HEVC tells something that a flushed decoder would forget.
bool has_lasting_messages(std::string_view header);

}  // namespace torch_rocal::video
