// Which sound files libsndfile may be trusted with. It takes a file that was cut short for a shorter sound, and stops
// at whatever length it has guessed, so both are found out first. So are spoiled Ogg pages, which decoders pass over.
#pragma once

#include "host/bytes.h"

namespace torch_rocal::audio {

enum class Verdict { kWhole, kCutShort, kDamaged, kForFfmpeg };

Verdict inspect(Bytes file);

}  // namespace torch_rocal::audio
