// Copies the frames that a cursor finds into a batch's buffer, for ctypes.
#include <cstring>

#include "host/video/cursor.h"

namespace torch_rocal::video {
namespace {

struct Planes {
  int64_t sample_bytes, height, width, chroma_height, chroma_width;
};

struct Reading {
  Cursor cursor;
  Planes planes;
  int format, planar_format;  // The kernel takes planes. FFmpeg makes those of any other format.
  Owned<Scaler> scaler;
  std::vector<uint8_t> converted;
  std::string faults;

  void close() { cursor.close(), scaler.reset(), converted = std::vector<uint8_t>(); }
  void copy(const Picture& picture, uint8_t* out);
  Picture convert(const Picture& picture);
};

void Reading::copy(const Picture& picture, uint8_t* out) {
  if (picture.height != planes.height || picture.width != planes.width || picture.format != format) {
    Picture expected{};
    expected.height = int(planes.height), expected.width = int(planes.width), expected.format = format;
    throw change_of_form(size_and_format(expected), size_and_format(picture));
  }
  const Picture source = format == planar_format ? picture : convert(picture);
  for (int plane = 0; plane < 3; ++plane) {
    const int64_t bytes = (plane == 0 ? planes.width : planes.chroma_width) * planes.sample_bytes;
    for (int64_t y = 0; y < (plane == 0 ? planes.height : planes.chroma_height); ++y, out += bytes) {
      std::memcpy(out, source.data[plane] + y * source.linesize[plane], bytes);
    }
  }
}

// Into rows with padding, since swscale may write whole vectors.
Picture Reading::convert(const Picture& picture) {
  constexpr int kBilinear = 2, kFullChroma = 0x2000, kAccurate = 0x40000, kVector = 64;
  const int height = picture.height, width = picture.width;
  const int pitch = (round_up(width, kVector) + kVector) * int(planes.sample_bytes);
  if (!scaler) {
    scaler.reset(ff.sws_getContext(width, height, picture.format, width, height, planar_format,
                                   kBilinear | kFullChroma | kAccurate, nullptr, nullptr, nullptr));
    if (!scaler) throw Fault{"FFmpeg cannot convert frames of " + size_and_format(picture)};
    converted.resize(size_t(3) * pitch * height + kVector);
  }
  Picture result{};
  uint8_t* start = converted.data() + -reinterpret_cast<uintptr_t>(converted.data()) % kVector;
  for (int i = 0; i < 3; ++i) result.data[i] = start + size_t(i) * pitch * height, result.linesize[i] = pitch;
  checked(ff.sws_scale(scaler.get(), picture.data, picture.linesize, 0, height, result.data, result.linesize),
          "its pixels cannot be converted");
  return result;
}

}  // namespace

// Opens nothing yet. Null if out of memory.
TR_EXPORT void* torch_rocal_video_open(const char* path, const Video* video, const Keyframe* keyframes, int64_t count,
                                       const Planes* planes, const char* format, const char* planar_format,
                                       int threads) {
  try {
    return new Reading{{path, *video, {keyframes, keyframes + count}, threads},
                       *planes,
                       ff.av_get_pix_fmt(format),
                       ff.av_get_pix_fmt(planar_format),
                       nullptr,
                       {},
                       {}};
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
        if (want->destination != 0) reading.copy(picture, reinterpret_cast<uint8_t*>(want->destination));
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
TR_EXPORT void torch_rocal_video_close(void* handle) { static_cast<Reading*>(handle)->close(); }

TR_EXPORT int64_t torch_rocal_video_packets_decoded(void* handle) {
  return static_cast<Reading*>(handle)->cursor.packets_decoded();
}

TR_EXPORT void torch_rocal_video_free(void* handle) { delete static_cast<Reading*>(handle); }

}  // namespace torch_rocal::video
