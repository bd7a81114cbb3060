// Copies the frames that a cursor finds into a batch's buffer, for ctypes.
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "host/video/cursor.h"
#include "host/video/planes.h"

namespace torch_rocal::video {
namespace {

struct Reading {
  Cursor cursor;
  PlaneCopier copier;
  std::mutex mutex;
  std::condition_variable turn_has_passed;
  int64_t turn = 0;

  void close() { cursor.close(), copier.close(); }
};

// Calls queue here and not in Python, so that the decoder never waits for the GIL between them.
class Turn {
 public:
  Turn(Reading& reading, int64_t number) : reading_(reading), lock_(reading.mutex) {
    reading.turn_has_passed.wait(lock_, [&] { return reading.turn == number; });
  }
  ~Turn() { ++reading_.turn, reading_.turn_has_passed.notify_all(); }

 private:
  Reading& reading_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace

// Opens nothing yet. Null if out of memory.
TR_EXPORT void* torch_rocal_video_open(const char* path, const Video* video, const Keyframe* keyframes, int64_t count,
                                       const Planes* planes, const char* format, Decoders* decoders, int threads) {
  try {
    return new Reading{{path, *video, {keyframes, keyframes + count}, *decoders, threads}, {*planes, format}, {}, {}};
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// It waits until the calls of all earlier `turn`s, from zero, are done. `wants` are in the order of their frames.
// Returns a line `clip cause` for each clip that failed, valid until this thread's next call; or null if out of memory.
TR_EXPORT const char* torch_rocal_video_read(void* handle, int64_t turn, const Want* wants, int64_t count, bool goes_on,
                                             StopFlag stop, double* seconds) {
  Reading& reading = *static_cast<Reading*>(handle);
  const Turn own(reading, turn);
  const auto start = std::chrono::steady_clock::now();
  thread_local std::string faults;
  try {
    std::set<int64_t> failed;
    faults.clear();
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
        if (want->destination != 0) faults += std::to_string(want->clip) + " " + fault.cause + "\n";
      }
    }
    if (!goes_on) reading.close();
    *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return faults.c_str();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// Gives up the file and the decoder, which a later read would open again.
TR_EXPORT void torch_rocal_video_close(void* handle) try {
  Reading& reading = *static_cast<Reading*>(handle);
  const std::lock_guard lock(reading.mutex);
  reading.close();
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
