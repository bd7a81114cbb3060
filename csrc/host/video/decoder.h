// What a cursor asks of a decoder, whatever does the decoding.
#pragma once

#include "host/video/ffmpeg.h"

namespace torch_rocal::video {

// It knows nothing of files, so one can go on to another video of the same form. A picture has the pts of its packet.
// Damage shows as an error, or in a picture's flags.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // Null tells it that nothing follows. An unwanted packet need be decoded only if others refer to it. These two return
  // FFmpeg's codes.
  virtual int send(const Packet* packet, bool is_wanted) = 0;
  virtual int receive(Picture& picture) = 0;

  // Drops what is on its way. Returns whether it will now give just what a new one would; otherwise it is of no use.
  virtual bool reset() = 0;
};

}  // namespace torch_rocal::video
