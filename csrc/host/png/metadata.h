// A PNG file's ancillary chunks change no pixel of ours, but some make Pillow refuse the file, or show another image.
#pragma once

#include "common/png/record.h"
#include "host/parsing.h"

namespace torch_rocal::png {

class Metadata {
 public:
  // If the image is to be turned, any that may have an orientation is left to Pillow.
  explicit Metadata(bool is_turned) : is_turned_(is_turned) {}

  // Takes any chunk but the header, the palette, the image data and the end, and declines the file for such a one.
  void check(std::string_view name, Bytes contents, const Frame& frame);

 private:
  void check_text(std::string_view name, Bytes contents);
  Bytes inflated(Bytes stream);

  const bool is_turned_;
  size_t text_bytes_ = 0;
};

}  // namespace torch_rocal::png
