// Gathers the regions of images that Pillow has decoded, for `_codecs/images.py`, in one call without the GIL.
#include <cstring>

#include "host/pool.h"

namespace torch_rocal {

// One row of an int64 array.
struct Rows {
  const uint8_t* from;
  int64_t stride, bytes, count;
  uint8_t* to;  // They lie there without gaps.
};

// False if out of memory.
TR_EXPORT bool torch_rocal_copy_rows(const Rows* all, int64_t count) {
  try {
    parallel_for(count, [all](int64_t index) {
      const Rows& rows = all[index];
      for (int64_t i = 0; i < rows.count; ++i) {
        std::memcpy(rows.to + i * rows.bytes, rows.from + i * rows.stride, rows.bytes);
      }
    });
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace torch_rocal
