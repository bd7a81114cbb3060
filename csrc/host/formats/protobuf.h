// Walks a protocol buffer where it lies in a file, stepping over what is not asked for.
#pragma once

#include "host/formats/archive.h"

namespace torch_rocal::formats {

class Message {
 public:
  enum Wire { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  struct Field {
    uint64_t number;
    Wire wire;
    Range value;  // Without its length.

    bool is(uint64_t other_number, Wire other_wire) const { return number == other_number && wire == other_wire; }
  };

  Message(Archive& archive, Range range) : archive_(archive), at_(range.offset), end_(range.end()) {}

  bool is_done() const { return at_ == end_; }

  Field field() {
    const int64_t start = at_;
    const uint64_t tag = varint(), wire = tag & 7;
    const bool is_known = wire == kVarint || wire == kFixed64 || wire == kDelimited || wire == kFixed32;
    if (tag >> 3 == 0 || !is_known) refuse(start, "a field has no valid tag");
    if (wire == kVarint) {
      const int64_t first = at_;
      varint();
      return {tag >> 3, kVarint, {first, at_ - first}};
    }
    return {tag >> 3, Wire(wire), skip(wire == kDelimited ? varint() : wire == kFixed64 ? 8 : 4)};
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t byte = bytes(1)[0];
      value |= uint64_t(byte & 127) << shift;
      if (byte < 128) return value;
    }
    refuse(at_, "a number has over 10 bytes");
  }

  std::string_view bytes(int64_t count) { return archive_.read(skip(count).offset, count, kReadAhead); }

 private:
  static constexpr int64_t kReadAhead = 512;

  [[noreturn]] static void refuse(int64_t offset, const std::string& cause) {
    throw Damage{offset, "the record is not a valid protocol buffer: " + cause};
  }

  Range skip(uint64_t count) {
    if (count > uint64_t(end_ - at_)) refuse(at_, "a field runs past the end of its message");
    at_ += count;
    return {at_ - int64_t(count), int64_t(count)};
  }

  Archive& archive_;
  int64_t at_;
  const int64_t end_;
};

}  // namespace torch_rocal::formats
