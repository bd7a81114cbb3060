// The CPU back end's JPEG decoder. One thread decodes one image, and like the kernels only its region.
#pragma once

#include "host/jpeg/request.h"

namespace torch_rocal::jpeg {

// Returns false if the pixels may differ from Pillow's.
bool decode_on_cpu(const Request& request, Mode mode, uint8_t* pixels);

// Its last stage: from the planes in `workspace` to the image's pixels.
void convert_on_cpu(const ImageJob& image, const uint8_t* workspace, Mode mode, uint8_t* pixels);

}  // namespace torch_rocal::jpeg
