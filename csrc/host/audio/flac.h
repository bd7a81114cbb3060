// A decoder for the FLAC files that encoders really write (RFC 9639). Decoding is nearly all that the host does for a
// speech corpus, and this takes a fraction of libsndfile's time. That has the last word on whatever this declines.
#pragma once

#include "common/audio/job.h"
#include "host/bytes.h"

namespace torch_rocal::audio {

// Writes the sound that `packed` describes to `to`. False, with any part of that written, unless all the frames are
// regular, in order, and true to their checksums.
bool decode_flac(Bytes file, const Packed& packed, uint8_t* to);

}  // namespace torch_rocal::audio
