#include "host/stager.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <optional>

#include "host/formats/crc32c.h"
#include "host/jpeg/parser.h"
#include "host/png/parser.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace torch_rocal {
namespace {

using formats::Range;

// What must hold for a part of a file to be taken. `_codecs/stamps.py` says why a stamp is compared as it is.
struct Guard {
  int64_t size, modified, inode, changed;  // The file's stamp.
  int64_t checked_offset, checked_length;  // Bytes around the part that end in their checksum, unless the length is 0.
};

// For an aligned record. An ordinary copy would first read the destination from memory, only to overwrite it.
void copy_past_cache(uint8_t* to, const uint8_t* from, size_t bytes) {
#ifdef __SSE2__
  static_assert(kRecordAlignment % sizeof(__m128i) == 0);
  for (size_t i = 0; i < bytes / sizeof(__m128i); ++i) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, _mm_load_si128(reinterpret_cast<const __m128i*>(from) + i));
  }
  _mm_sfence();
#else
  std::memcpy(to, from, bytes);
#endif
}

bool may_be_ours(Bytes start) { return jpeg::has_signature(start) || png::has_signature(start); }

const char* parse_any(Bytes file, const ParseOptions& options, Buffer& record) {
  if (!may_be_ours(file)) return "not a JPEG or a PNG";
  return png::has_signature(file) ? png::parse(file, options, record) : jpeg::parse(file, options, record);
}

void describe(Sample& sample, const png::Frame& frame) {
  sample.height = frame.height, sample.width = frame.width, sample.coding = Coding::kPng;
  sample.details[0] = int64_t(frame.color_type), sample.details[1] = frame.depth;
}

void describe(Sample& sample, jpeg::Frame& frame) {
  const bool is_as_stated = frame.height == sample.stated_height && frame.width == sample.stated_width;
  if (frame.transposed() && is_as_stated && frame.height != frame.width) frame.orientation = 1;
  sample.height = frame.transposed() ? frame.width : frame.height;
  sample.width = frame.transposed() ? frame.height : frame.width;
  sample.coding = frame.progressive ? Coding::kProgressiveJpeg : Coding::kSequentialJpeg;
  const jpeg::Component& chroma = frame.components[frame.component_count > 1];
  sample.details[0] = int64_t(frame.color_space);
  sample.details[1] = chroma.stretch_across, sample.details[2] = chroma.stretch_down;
}

// Of a `Copy` in `_io/client.py`, or else -1. Opening its path for each sample would take longer than for other files.
int own_descriptor(const char* path) {
  int process = 0, descriptor = -1, end = 0;
  if (std::strncmp(path, "/proc/", 6) != 0) return -1;
  std::sscanf(path, "/proc/%9d/fd/%9d%n", &process, &descriptor, &end);
  return path[end] == 0 && process == getpid() ? descriptor : -1;
}

class File {
 public:
  explicit File(const char* path) : descriptor_(own_descriptor(path)), is_borrowed_(descriptor_ >= 0) {
    if (!is_borrowed_) descriptor_ = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  }
  File(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0 && !is_borrowed_) close(descriptor_);
  }

  // Most files take one system call here. If a read falls short of the end, the parser finds no end marker and the
  // file goes to Pillow, which is also who reports a file that cannot be read.
  bool read_into(Buffer& buffer) const {
    buffer.reset();
    if (descriptor_ < 0 || !read_up_to(buffer, kFirstRead)) return false;
    if (buffer.size() < kFirstRead || !may_be_ours({buffer.data(), buffer.size()})) return true;
    struct stat status;
    return fstat(descriptor_, &status) == 0 &&
           read_up_to(buffer, clamp<size_t>(status.st_size, kFirstRead, kMaxFileBytes));
  }

  // A part that this declines goes to Pillow, on whose way the cause is found again and reported.
  std::optional<Bytes> read_into(Buffer& buffer, Range part, const Guard& guard) const {
    const bool has_checksum = guard.checked_length != 0;
    const Range whole = has_checksum ? Range{guard.checked_offset, guard.checked_length} : part;
    const size_t skipped = part.offset - whole.offset;
    const auto rest = [&] { return Bytes{buffer.data(), buffer.size()}.from(lesser(skipped, buffer.size())); };
    buffer.reset();
    if (descriptor_ < 0 || size_t(whole.size) > kMaxFileBytes) return {};
    // What our decoders do not take is read in vain, so of a long range only the start is read at first.
    if (!read_up_to(buffer, lesser<size_t>(whole.size, skipped + kFirstRead), whole.offset)) return {};
    if (!may_be_ours(rest())) return rest();
    if (int64_t(buffer.size()) < whole.size && !read_up_to(buffer, whole.size, whole.offset)) return {};
    if (int64_t(buffer.size()) < whole.size || !has_stamp(guard)) return {};
    if (has_checksum && !formats::ends_in_its_checksum(Bytes{buffer.data(), buffer.size()}.text())) return {};
    return Bytes{rest().data, size_t(part.size)};
  }

 private:
  static constexpr size_t kFirstRead = 512 << 10;

  // Asked after reading, since a write changes the times before the contents.
  bool has_stamp(const Guard& guard) const {
    const auto nanoseconds = [](timespec time) { return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec; };
    struct stat status;
    return fstat(descriptor_, &status) == 0 && status.st_size == guard.size &&
           nanoseconds(status.st_mtim) == guard.modified &&
           (int64_t(status.st_ino) == guard.inode || nanoseconds(status.st_ctim) == guard.changed);
  }

  bool read_up_to(Buffer& buffer, size_t end, int64_t offset = 0) const {
    const size_t start = buffer.size();
    buffer.resize(end);
    ssize_t count;
    do count = pread(descriptor_, buffer.data() + start, end - start, offset + start);
    while (count < 0 && errno == EINTR);
    buffer.resize(start + greater<ssize_t>(count, 0));
    return count >= 0;
  }

  int descriptor_;
  const bool is_borrowed_;
};

std::optional<Bytes> read(const Sample& sample) {
  thread_local Buffer contents;
  const char* path = reinterpret_cast<const char*>(sample.address);
  if (sample.length == Sample::kIsPath) {
    if (!File(path).read_into(contents)) return {};
    return Bytes{contents.data(), contents.size()};
  }
  if (sample.offset == Sample::kNoOffset) return Bytes{reinterpret_cast<const uint8_t*>(path), size_t(sample.length)};
  return File(path).read_into(contents, {sample.offset, sample.length}, *reinterpret_cast<const Guard*>(sample.guard));
}

int64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

Staging::Staging(Sample* samples, int64_t count, uint8_t* records, int64_t capacity, int64_t max_pixels, bool takes_png)
    : samples_(samples),
      records_(records),
      capacity_(capacity),
      max_pixels_(max_pixels),
      takes_png_(takes_png),
      spilled_(count),
      loop_(ParallelLoop::start(count, [this](int64_t index) { stage(index); }, ParallelLoop::kReads)) {}

bool Staging::finish() {
  loop_->finish();
  return used_ <= capacity_ && std::all_of(begin(), end(), std::mem_fn(&Sample::has_record));
}

void Staging::move_to(uint8_t* records) {
  parallel_for(spilled_.size(), [&](int64_t index) {
    if (!samples_[index].has_record()) return;
    const int64_t at = samples_[index].record;
    const uint8_t* record = spilled_[index].size() != 0 ? spilled_[index].data() : records_ + at;
    const bool is_png = samples_[index].coding == Coding::kPng;
    std::memcpy(records + at, record,
                is_png ? png::frame_of(record).record_bytes : jpeg::frame_of(record).record_bytes);
    spilled_[index] = {};
  });
  records_ = records, capacity_ = used_;
}

void Staging::stage(int64_t index) {
  const int64_t start = now();
  int64_t read_at = start;
  const char* reason = "no memory to parse it in";
  try {
    const std::optional<Bytes> file = read(samples_[index]);
    read_at = now();
    reason = file ? parse(index, *file) : "cannot be read";
  } catch (const std::bad_alloc&) {
  }
  if (reason != nullptr) samples_[index].decline(reason);
  const int64_t end = now();
  nanoseconds_ += end - start;
  note_read(read_at - start, end - read_at);
}

const char* Staging::parse(int64_t index, Bytes file) {
  thread_local Buffer record;
  Sample& sample = samples_[index];
  if (!takes_png_ && png::has_signature(file)) return "a PNG, on the CPU";
  if (const char* reason = parse_any(file, {max_pixels_, sample.upright != 0}, record)) return reason;
  if (png::has_signature(file)) {
    describe(sample, png::frame_of(record.data()));
  } else {
    describe(sample, *reinterpret_cast<jpeg::Frame*>(record.data()));
  }

  // Records lie in the order in which they are finished, so that no thread waits for another's size.
  const int64_t bytes = record.size(), at = used_.fetch_add(bytes);
  if (at + bytes <= capacity_) {
    copy_past_cache(records_ + at, record.data(), bytes);
  } else {
    spilled_[index].append(record.data(), bytes);
  }
  sample.record = at;
  return nullptr;
}

// The samples, what they point to and `records` must live until `torch_rocal_stage_free`. Null if out of memory.
TR_EXPORT Staging* torch_rocal_stage(Sample* samples, int64_t count, uint8_t* records, int64_t capacity,
                                     int64_t max_pixels, bool takes_png) {
  try {
    return new Staging(samples, count, records, capacity, max_pixels, takes_png);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

// Why our decoders would leave that file to Pillow, or null. Pillow refuses none of those that they would take, unless
// the compressed data of a PNG was wrong before its checksums were made.
TR_EXPORT const char* torch_rocal_objection(const uint8_t* file, int64_t length) {
  thread_local Buffer record;
  try {
    return parse_any({file, size_t(length)}, {kMaxPixels, false}, record);
  } catch (const std::bad_alloc&) {
    return "no memory to parse it in";
  }
}

// Waits, and returns the bytes of all records.
TR_EXPORT int64_t torch_rocal_stage_finish(Staging* staging) { return staging->finish(), staging->record_bytes(); }

TR_EXPORT void torch_rocal_stage_move(Staging* staging, uint8_t* records) { staging->move_to(records); }

TR_EXPORT double torch_rocal_stage_seconds(Staging* staging) { return staging->seconds(); }

TR_EXPORT void torch_rocal_stage_stop(Staging* staging) { staging->stop(); }

TR_EXPORT void torch_rocal_stage_free(Staging* staging) { delete staging; }

}  // namespace torch_rocal
