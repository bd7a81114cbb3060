// Copies the frames that a cursor finds into a batch's buffer, for ctypes.
#include "host/video/cursor.h"
#include "host/video/planes.h"

namespace torch_rocal::video {
namespace {

struct Reading {
  Cursor cursor;
  PlaneCopier copier;
  std::string faults;

  void close() { cursor.close(), copier.close(); }
};

}  // namespace

// Opens nothing yet. Null if out of memory.
TR_EXPORT void* torch_rocal_video_open(const char* path, const Video* video, const Keyframe* keyframes, int64_t count,
                                       const Planes* planes, const char* format, Decoders* decoders, int threads) {
  try {
    return new Reading{{path, *video, {keyframes, keyframes + count}, *decoders, threads}, {*planes, format}, {}};
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// `wants` are in the order of their frames. Returns a line `clip cause` for each clip that failed, valid until the next
// call; or null if out of memory.
TR_EXPORT const char* torch_rocal_video_read(void* handle, const Want* wants, int64_t count, bool goes_on,
                                             StopFlag stop) {
  Reading& reading = *static_cast<Reading*>(handle);
  try {
    std::set<int64_t> failed;
    reading.faults.clear();
    reading.cursor.expect(wants, count, goes_on, stop);
    for (const Want* want = wants; want != wants + count; ++want) {
      if (failed.count(want->clip)) continue;
      try {
        const Picture& picture = reading.cursor.find(*want);
        if (want->destination != 0) {
          *reinterpret_cast<Tags*>(want->tags) =
              reading.copier.copy(picture, reinterpret_cast<uint8_t*>(want->destination));
        }
      } catch (const Fault& fault) {
        failed.insert(want->clip);
        if (want->destination != 0) reading.faults += std::to_string(want->clip) + " " + fault.cause + "\n";
      }
    }
    if (!goes_on) reading.close();
    return reading.faults.c_str();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// Gives up the file and the decoder, which a later read would open again.
TR_EXPORT void torch_rocal_video_close(void* handle) try {
  static_cast<Reading*>(handle)->close();
} catch (const std::bad_alloc&) {  // Then they go when it is freed.
}

TR_EXPORT int64_t torch_rocal_video_packets_decoded(void* handle) {
  return static_cast<Reading*>(handle)->cursor.packets_decoded();
}

TR_EXPORT int64_t torch_rocal_video_decoders_made(void* handle) {
  return static_cast<Reading*>(handle)->cursor.decoders_made();
}

TR_EXPORT void torch_rocal_video_free(void* handle) { delete static_cast<Reading*>(handle); }

}  // namespace torch_rocal::video
