// Host buffers of bytes.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>
#include <vector>

#include "common/base.h"

namespace torch_rocal {

// Bytes that belong to someone else.
struct Bytes {
  const uint8_t* data;
  size_t size;

  uint8_t operator[](size_t at) const { return data[at]; }
  uint32_t big_endian16(size_t at) const { return data[at] << 8 | data[at + 1]; }
  Bytes from(size_t at) const { return {data + at, size - at}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data), size}; }
  bool starts_with(std::string_view prefix) const { return text().substr(0, prefix.size()) == prefix; }
};

// A growing buffer that, unlike `std::vector`, does not clear what it adds. Growth moves it, so hold `Offset`s.
class Buffer {
 public:
  uint8_t* data() const { return memory_.get(); }
  size_t size() const { return size_; }

  void resize(size_t size) {
    if (size > capacity_) {
      const size_t capacity = std::max(size, capacity_ + capacity_ / 2);
      void* grown = std::realloc(memory_.get(), capacity);
      if (grown == nullptr) throw std::bad_alloc();
      (void)memory_.release();
      memory_.reset(static_cast<uint8_t*>(grown));
      capacity_ = capacity;
    }
    size_ = size;
  }

  // Empties the buffer. Threads keep theirs for good, so one huge image must not leave it huge.
  void reset() {
    constexpr size_t kBytesWorthKeeping = 32 << 20;
    if (capacity_ > kBytesWorthKeeping) *this = {};
    size_ = 0;
  }

  template <class T>
  Offset<T> add(size_t count) {
    const size_t start = round_up(size_, alignof(std::max_align_t));
    resize(start + count * sizeof(T));
    return {int64_t(start)};
  }

  template <class T>
  Offset<T> append(const T* items, size_t count) {
    const Offset<T> place = add<T>(count);
    if (count != 0) std::memcpy(place.in(data()), items, count * sizeof(T));
    return place;
  }

  // For a buffer that will lie at `base` in another.
  template <class T>
  List<T> append_list(const std::vector<T>& items, int64_t base) {
    return {{base + append(items.data(), items.size()).bytes}, int64_t(items.size())};
  }

 private:
  struct Free {
    void operator()(uint8_t* memory) const { std::free(memory); }
  };

  std::unique_ptr<uint8_t, Free> memory_;
  size_t size_ = 0, capacity_ = 0;
};

}  // namespace torch_rocal
