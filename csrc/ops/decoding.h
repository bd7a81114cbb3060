// Decodes regions of some of a staging's records, of whichever format, into one buffer.
#pragma once

#include "host/png/planner.h"
#include "host/stager.h"
#include "ops/jpeg.h"

namespace torch_rocal {

// Leaves to Python those of the images with records that this back end cannot give in that form. Returns whether
// there were any.
bool decline_misfits(const Backend& backend, Staging& staging, Form form);

class Decoding {
 public:
  Decoding(const uint8_t* records, Form form);

  // `flag` is the image's place among the flags of damage.
  void add(const Sample& image, uint32_t flag, Rect region);
  // Call it after the last `add`, and measure no other before `run`. It is no less than that takes, with the pixels.
  int64_t measure(const Backend& backend);
  int64_t pixel_bytes() const { return jpegs_.pixel_bytes() + png_bytes_; }

  // Sets the flag of each image whose pixels may differ from Pillow's. The records must stay until that is done.
  void run(const Backend& backend, Tensor& workspace, uint8_t* pixels, int32_t* damaged) const;
  // In pixels. It is that of the whole image, though only its region exists.
  Layout layout(size_t index) const;

 private:
  struct Place {
    int64_t jpeg;   // Its number among those, or -1.
    Layout layout;  // Of a PNG, from the end of the JPEGs' pixels.
  };

  const uint8_t* records_;
  Form form_;
  jpeg::Decoding jpegs_;
  png::Planner pngs_;
  std::vector<Place> places_;
  int64_t jpeg_count_ = 0, png_bytes_ = 0;
};

}  // namespace torch_rocal
