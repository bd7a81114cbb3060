// What is wanted of one record, and the part of the file that this takes. Both decoders start from here.
#pragma once

#include "common/jpeg/job.h"
#include "host/jpeg/parser.h"

namespace torch_rocal::jpeg {

class Request {
 public:
  // `wanted` lies in the image as it is shown, after its orientation. `pixels` is where the output may start.
  Request(const uint8_t* records, int64_t record, uint32_t sample, Rect wanted, Mode mode, int64_t pixels);

  const uint8_t* const record;
  const int64_t record_offset;
  const Frame& frame;
  // But for the offsets into the workspace and `first_scan`.
  ImageJob image{};
  int64_t pixel_bytes;  // Rounded up, so that the next image is aligned too.

  // Where the whole image, as shown, would lie in the output: offset, height, width and the two strides, in pixels.
  void write_layout(int64_t* row) const;

  const Scan& scan(int64_t index) const { return frame.scans.items.in(record)[index]; }
  // MCUs up to the last that the planes need.
  uint32_t mcu_limit(const Scan& scan) const;

 private:
  const Mode mode_;
};

}  // namespace torch_rocal::jpeg
