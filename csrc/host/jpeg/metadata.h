// What a JPEG file's application segments say about its pixels.
#pragma once

#include "host/bytes.h"

namespace torch_rocal::jpeg {

class Metadata {
 public:
  static constexpr int kNoAdobeSegment = -1;

  // Takes the contents of an APPn segment, and declines those that make Pillow refuse the file.
  void read(int n, Bytes segment);

  bool has_jfif() const { return has_jfif_; }
  int adobe_transform() const { return adobe_transform_; }
  // As `PIL.ImageOps.exif_transpose` would find it, 1 to 8.
  uint8_t orientation() const;

 private:
  void read_exif(Bytes tiff);

  bool has_jfif_ = false, has_exif_ = false;
  bool irregular_exif_ = false;
  int adobe_transform_ = kNoAdobeSegment;
  int exif_orientation_ = -1;
  Bytes xmp_{};
};

}  // namespace torch_rocal::jpeg
