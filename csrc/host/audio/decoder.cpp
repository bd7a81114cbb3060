// Decodes a batch of sound files, on the pool. `audio/_decoding.py` calls this twice: to open them,
// which gives their sizes, and then to decode them into the one buffer that it has made.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>

#include "common/audio/job.h"
#include "host/audio/containers.h"
#include "host/audio/flac.h"
#include "host/audio/sndfile.h"
#include "host/pool.h"

namespace torch_rocal::audio {
namespace {

constexpr int64_t kMaxFileBytes = 1 << 30;  // A larger file is not held in memory.

// A file that cannot be read is left to FFmpeg too, since Python then reports the cause.
enum Status : int64_t { kGood, kForFfmpeg, kCutShort, kDamaged, kTooLong };

// One row of an int64 array. The caller fills in the path, and after opening the offset.
struct Row {
  Packed packed;
  int64_t rate, path;
  Status status;
  int64_t nanoseconds;
};

class Sound {
 public:
  Status open(const sndfile::Library& library, Row& row) {
    if (!read_file(reinterpret_cast<const char*>(row.path))) return kForFfmpeg;
    const Verdict verdict = inspect({bytes_.data(), bytes_.size()});
    if (verdict == Verdict::kDamaged) return kDamaged;
    if (verdict != Verdict::kWhole) return verdict == Verdict::kCutShort ? kCutShort : kForFfmpeg;
    sndfile::Callbacks callbacks{size, seek, read, nullptr, tell};
    sndfile::Info info{};
    handle_ = {library.open_virtual(&callbacks, sndfile::kRead, &info, this), library.close};
    if (!handle_ || info.frames < 1 || info.frames == INT64_MAX || info.channels < 1 || info.rate < 1)
      return kForFfmpeg;
    if (info.frames > kMaxValues / info.channels) return kTooLong;
    const int encoding = info.format & sndfile::kEncodingMask;
    // Without this, an Opus stream whose positions do not start at zero comes out shifted.
    if (encoding == sndfile::kOpus && library.seek(handle_.get(), 0, SEEK_SET) != 0) return kForFfmpeg;
    row.packed = {0, info.frames, info.channels, fits_int16(encoding) ? 2 : 4};
    row.rate = info.rate;
    return kGood;
  }

  Status decode(const sndfile::Library& library, const Packed& packed, uint8_t* buffer) {
    uint8_t* to = buffer + packed.offset;
    if (decode_flac({bytes_.data(), bytes_.size()}, packed, to)) return kGood;
    const int64_t count = packed.value_bytes == 2
                              ? library.readf_short(handle_.get(), reinterpret_cast<int16_t*>(to), packed.length)
                              : library.readf_float(handle_.get(), reinterpret_cast<float*>(to), packed.length);
    return count == packed.length && library.error(handle_.get()) == 0 ? kGood : kDamaged;
  }

  void close() {
    handle_.reset();
    bytes_ = {};
  }

 private:
  static bool fits_int16(int encoding) {
    using namespace sndfile;
    return encoding == kSigned16 || encoding == kSigned8 || encoding == kUnsigned8 || encoding == kMuLaw ||
           encoding == kALaw;
  }

  // Whole, so that no file stays open between the two calls.
  bool read_file(const char* path) {
    struct Descriptor {
      int number;
      ~Descriptor() {
        if (number >= 0) ::close(number);
      }
    } file{::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status;
    if (file.number < 0 || fstat(file.number, &status) != 0) return false;
    if (!S_ISREG(status.st_mode) || status.st_size == 0 || status.st_size > kMaxFileBytes) return false;
    bytes_.resize(status.st_size);
    for (size_t done = 0; done < bytes_.size();) {
      const ssize_t count = ::read(file.number, bytes_.data() + done, bytes_.size() - done);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      done += greater<ssize_t>(count, 0);
    }
    return true;
  }

  static int64_t size(void* user) { return static_cast<Sound*>(user)->bytes_.size(); }
  static int64_t tell(void* user) { return static_cast<Sound*>(user)->position_; }

  static int64_t seek(int64_t offset, int whence, void* user) {
    const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(user) : size(user);
    if (offset < -base || offset > INT64_MAX - base) return -1;
    return static_cast<Sound*>(user)->position_ = base + offset;
  }

  static int64_t read(void* to, int64_t wanted, void* user) {
    Sound& sound = *static_cast<Sound*>(user);
    const int64_t count = lesser(wanted, size(user) - sound.position_);
    if (count <= 0) return 0;
    std::memcpy(to, sound.bytes_.data() + sound.position_, count);
    sound.position_ += count;
    return count;
  }

  Buffer bytes_;
  int64_t position_ = 0;
  std::unique_ptr<void, int (*)(void*)> handle_{nullptr, nullptr};
};

struct Batch {
  sndfile::Library library;
  Row* rows;
  std::vector<Sound> sounds;

  // Takes each sound that is good so far through `step`, which gives its new status.
  template <class Step>
  void advance(const Step& step) {
    parallel_for(sounds.size(), [&](int64_t index) {
      Row& row = rows[index];
      if (row.status != kGood) return;
      const auto start = std::chrono::steady_clock::now();
      row.status = step(sounds[index], row);
      if (row.status != kGood) sounds[index].close();
      row.nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    });
  }
};

}  // namespace

// Null if memory is short.
TR_EXPORT void* torch_rocal_open_sounds(const sndfile::Library* library, void* rows, int64_t count) try {
  auto batch = std::make_unique<Batch>(Batch{*library, static_cast<Row*>(rows), std::vector<Sound>(count)});
  batch->advance([&](Sound& sound, Row& row) { return sound.open(*library, row); });
  return batch.release();
} catch (const std::bad_alloc&) {
  return nullptr;
}

// False if memory is short.
TR_EXPORT bool torch_rocal_decode_sounds(void* handle, uint8_t* buffer) try {
  Batch& batch = *static_cast<Batch*>(handle);
  batch.advance([&](Sound& sound, Row& row) {
    const Status status = sound.decode(batch.library, row.packed, buffer);
    sound.close();
    return status;
  });
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

TR_EXPORT void torch_rocal_close_sounds(void* handle) { delete static_cast<Batch*>(handle); }

}  // namespace torch_rocal::audio
