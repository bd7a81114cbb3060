// Turns a PNG file into a record. As the JPEG parser does, it leaves whatever is unusual to Pillow.
//
// It checks every chunk's CRC, which Pillow does not for the image data. So damage in storage is found wherever it
// lies, though the kernels stop at the region's last row.
#pragma once

#include "common/png/record.h"
#include "host/parsing.h"

namespace torch_rocal::png {

inline bool has_signature(Bytes file) { return file.starts_with("\x89PNG\r\n\x1A\n"); }

inline const Frame& frame_of(const uint8_t* record) { return *reinterpret_cast<const Frame*>(record); }

// Returns null, or why the file is left to Pillow.
const char* parse(Bytes file, const ParseOptions& options, Buffer& record);

}  // namespace torch_rocal::png
