// Turns a JPEG file into a record.
//
// The parser takes only files that are well formed in every way that it can see. It never rejects a file: whatever
// is unusual it leaves to Pillow, which gives the pixels or the error.
#pragma once

#include "common/jpeg/record.h"
#include "host/parsing.h"

namespace torch_rocal::jpeg {

inline bool has_signature(Bytes file) { return file.starts_with("\xFF\xD8\xFF"); }

inline const Frame& frame_of(const uint8_t* record) { return *reinterpret_cast<const Frame*>(record); }

// Returns null, or why the file is left to Pillow.
const char* parse(Bytes file, const ParseOptions& options, Buffer& record);

}  // namespace torch_rocal::jpeg
