// Small reads at any place in a file, checked against its size.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <system_error>

namespace torch_rocal::formats {

// Thrown for what a file must not contain.
struct Damage {
  int64_t offset;
  std::string cause;
};

struct Range {
  int64_t offset, size;

  int64_t end() const { return offset + size; }
};

class Archive {
 public:
  explicit Archive(const char* path) : file_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status;
    if (file_ < 0 || fstat(file_, &status) != 0) {
      const int error = errno;
      if (file_ >= 0) close(file_);
      throw std::system_error(error, std::generic_category());
    }
    size_ = status.st_size;
  }
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { close(file_); }

  int64_t size() const { return size_; }

  // Or else the kernel would read ahead, through the images.
  void expect_jumps() const { posix_fadvise(file_, 0, 0, POSIX_FADV_RANDOM); }

  // Valid until the next read. If it has to ask the file, it fetches `ahead` more bytes for the reads to come.
  std::string_view read(int64_t offset, int64_t count, int64_t ahead = 0) {
    if (offset > size_ || count > size_ - offset) throw Damage{offset, "the file ends early"};
    if (offset < start_ || offset + count > start_ + int64_t(window_.size())) {
      window_.resize(std::min(count + ahead, size_ - offset));
      start_ = offset;
      fill();
    }
    return std::string_view(window_).substr(offset - start_, count);
  }

 private:
  void fill() {
    for (size_t done = 0; done < window_.size();) {
      const ssize_t count = pread(file_, window_.data() + done, window_.size() - done, start_ + done);
      if (count == 0) throw Damage{start_, "the file became shorter while it was read"};
      if (count < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
      if (count > 0) done += count;
    }
  }

  const int file_;
  int64_t size_ = 0, start_ = 0;
  std::string window_;
};

template <class T>
T little_endian(std::string_view bytes, size_t at = 0) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  T value;
  std::memcpy(&value, bytes.data() + at, sizeof(T));
  return value;
}

inline std::string cut_short(const std::string& what, uint64_t size, int64_t left) {
  return "the file is cut short: " + what + " has " + std::to_string(size) + " bytes, and " + std::to_string(left) +
         " are left";
}

}  // namespace torch_rocal::formats
