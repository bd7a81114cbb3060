// Finds what a packet tells the decoder for good. A seek past such a packet would lose it.
#pragma once

#include "host/video/source.h"

namespace torch_rocal::video {

// They join a packet's own flags in a survey.
constexpr int64_t kChangesParameters = int64_t(1) << 32;  // From those in the file's header.
constexpr int64_t kHasAllParameters = int64_t(1) << 33;

int64_t parameters_in(const Packet& packet, const Source& source);

}  // namespace torch_rocal::video
