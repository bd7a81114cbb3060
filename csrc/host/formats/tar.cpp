// The layout is that of POSIX's pax, under "ustar Interchange Format" and "pax Extended Header".
#include "host/formats/tar.h"

#include <charconv>

namespace torch_rocal::formats {
namespace {

using namespace std::literals;

constexpr int64_t kBlock = 512;
constexpr Range kName{0, 100}, kSize{124, 12}, kChecksum{148, 8}, kMagic{257, 6}, kPrefix{345, 155};
constexpr int kType = 156;
constexpr int64_t kMostExtendedBytes = 16 << 20;
constexpr int64_t kMostBlocksInRecord = 4096;

// What extended headers say of the member after them.
struct Overrides {
  std::optional<std::string> name;
  std::optional<int64_t> size;
  bool is_sparse = false;
};

int64_t padded(int64_t size, int64_t unit = kBlock) { return (size + unit - 1) / unit * unit; }
std::string_view field(std::string_view header, Range place) { return header.substr(place.offset, place.size); }
std::string until_null(std::string_view text) { return std::string(text.substr(0, text.find('\0'))); }
bool is_zero(std::string_view bytes) { return bytes.find_first_not_of('\0') == bytes.npos; }

std::optional<int64_t> digits(std::string_view text, int base) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) return {};
  return value;
}

// Octal, or GNU's base 256 for 8 GiB and more.
std::optional<int64_t> number(std::string_view text) {
  if (uint8_t(text[0]) == 0x80) {
    int64_t value = 0;
    for (const uint8_t byte : text.substr(1)) {
      if (value >> 55) return {};
      value = value << 8 | byte;
    }
    return value;
  }
  text = text.substr(0, text.find('\0'));
  const size_t first = text.find_first_not_of(' ');
  if (first == text.npos) return 0;
  return digits(text.substr(first, text.find_last_not_of(' ') + 1 - first), 8);
}

// Some old writers summed signed bytes.
bool has_right_checksum(std::string_view header) {
  int sum = kChecksum.size * ' ', high = 0;
  for (const uint8_t byte : header) sum += byte, high += byte >> 7;
  for (const uint8_t byte : field(header, kChecksum)) sum -= byte, high -= byte >> 7;
  const std::optional<int64_t> stored = number(field(header, kChecksum));
  return stored == sum || stored == sum - 256 * high;
}

// Each record is "<its length> <key>=<value>\n".
void read_pax(std::string_view text, int64_t header, Overrides& overrides) {
  while (!is_zero(text)) {
    const size_t space = text.find(' '), equals = text.find('=');
    const size_t length = digits(text.substr(0, space), 10).value_or(0);
    if (space >= equals || equals >= length || length > text.size() || text[length - 1] != '\n') {
      throw Damage{header, "a PAX header is malformed"};
    }
    const std::string_view key = text.substr(space + 1, equals - space - 1);
    const std::string_view value = text.substr(equals + 1, length - equals - 2);
    if (key == "GNU.sparse.name" || (key == "path" && !(overrides.is_sparse && overrides.name))) {
      overrides.name = until_null(value);
    }
    if (key.substr(0, 11) == "GNU.sparse.") overrides.is_sparse = true;
    if (key == "size" && !(overrides.size = digits(value, 10))) throw Damage{header, "a PAX size is not a number"};
    text.remove_prefix(length);
  }
}

// Two blocks of zeros end an archive, and more fill its last record. Zeros anywhere else have replaced members.
void check_end(Archive& archive, int64_t start) {
  const int64_t left = archive.size() - start, marked = start + 2 * kBlock;
  if (!is_zero(archive.read(start, std::min(left, (kMostBlocksInRecord + 2) * kBlock)))) {
    throw Damage{start, "data follows a block of zeros: the file is damaged, or tars were joined without `tar -A`"};
  }
  if (archive.size() <= marked + 20 * kBlock) return;
  for (int64_t blocks = 1; blocks <= kMostBlocksInRecord; ++blocks) {
    if (padded(marked, blocks * kBlock) == archive.size()) return;
  }
  throw Damage{start, std::to_string(left) + " bytes follow the last member, as after an unfinished download"};
}

std::string name_in(std::string_view header) {
  const std::string name = until_null(field(header, kName)), prefix = until_null(field(header, kPrefix));
  return field(header, kMagic) == "ustar\0"sv && !prefix.empty() ? prefix + '/' + name : name;
}

Member::Kind kind_of(char type, bool is_sparse) {
  if (type == 'S' || is_sparse) return Member::kSparse;
  if (type == '1' || type == '2') return Member::kLink;
  return type == '0' || type == '\0' || type == '7' ? Member::kFile : Member::kOther;
}

}  // namespace

std::optional<Member> read_member(Archive& archive, int64_t start, bool needs_end_marker) {
  if (start == archive.size()) {
    if (needs_end_marker) throw Damage{start, "the file is cut short: it has no end marker"};
    return {};
  }
  Overrides overrides;
  for (int64_t at = start;;) {
    if (archive.size() - at < kBlock) throw Damage{at, cut_short("a tar header", kBlock, archive.size() - at)};
    const std::string_view header = archive.read(at, kBlock, 32);  // A label may follow.
    if (is_zero(header)) {
      if (overrides.name || overrides.size) throw Damage{at, "an extended header has no member after it"};
      check_end(archive, at);
      return {};
    }
    if (!has_right_checksum(header)) throw Damage{at, "this is not a tar header: its checksum is wrong"};
    const char type = header[kType];
    const bool is_extension = "xXgLK"sv.find(type) != std::string_view::npos;
    std::optional<int64_t> size = overrides.size && !is_extension ? overrides.size : number(field(header, kSize));
    if (!size) throw Damage{at, "a member's size is not a number"};
    if (type >= '1' && type <= '6') size = 0;  // Links, devices, folders and pipes.
    std::string name = overrides.name ? *overrides.name : name_in(header);
    const Range data{at + kBlock, *size};
    if (const int64_t left = archive.size() - data.offset; data.size > left || padded(data.size) > left) {
      throw Damage{at, cut_short("the member " + name, data.size > left ? data.size : padded(data.size), left)};
    }
    const int64_t next = data.offset + padded(data.size);
    if (!is_extension) return Member{std::move(name), kind_of(type, overrides.is_sparse), start, next, data};
    if (data.size > kMostExtendedBytes) throw Damage{at, "an extended header is over the limit of 16 MiB"};
    if (type == 'L') overrides.name = until_null(archive.read(data.offset, data.size, 2 * kBlock));
    if (type == 'x' || type == 'X') read_pax(archive.read(data.offset, data.size, 2 * kBlock), at, overrides);
    at = next;
  }
}

}  // namespace torch_rocal::formats
