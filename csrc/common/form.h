// The pixels that are wanted of a decoder.
#pragma once

#include "common/base.h"

namespace torch_rocal {

// `MODES` in _codecs/inputs.py. The first three are as Pillow's `convert`. `kUnchanged` keeps a file's channels,
// palette indices and 16 bits. `kStored` is for masks: its two channels are the low and the high byte of a pixel's one
// value, which is not stretched to 255 if it has under 8 bits.
enum class Colors : int32_t { kRgb, kBgr, kGray, kUnchanged, kStored };

struct Form {
  Colors mode;
  int32_t channels, sample_bytes;
  bool clips;  // 16-bit grey at 255, as Pillow's `convert` does, in place of keeping the high byte.

  TR_INLINE bool converts() const { return mode < Colors::kUnchanged; }
  // Samples from one pixel to the next. Three bytes take a whole word, so that they move in one access.
  TR_INLINE int32_t lanes() const { return channels == 3 && sample_bytes == 1 ? 4 : channels; }
  TR_INLINE int32_t pixel_bytes() const { return lanes() * sample_bytes; }
};

}  // namespace torch_rocal
