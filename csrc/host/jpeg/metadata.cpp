#include "host/jpeg/metadata.h"

#include "host/parsing.h"

namespace torch_rocal::jpeg {
namespace {

using namespace std::string_view_literals;

constexpr const char* kDamagedMetadata = "damaged metadata";

// A resource that ends right after its code is the one that Pillow cannot pass over.
void check_photoshop_resources(Bytes segment, size_t at) {
  while (at < segment.size && segment.from(at).starts_with("8BIM")) {
    at += 6;
    expect(at < segment.size, kDamagedMetadata);
    at = round_up(at + 1 + segment[at], 2);
    if (at + 4 > segment.size) return;
    at = round_up(at + 4 + (size_t{segment.big_endian16(at)} << 16 | segment.big_endian16(at + 2)), 2);
  }
}

struct Tiff {
  Bytes bytes;

  bool has(uint64_t at, uint64_t count) const { return at + count <= bytes.size; }
  uint32_t number(size_t at, int size) const {
    uint32_t value = 0;
    for (int i = 0; i < size; ++i) value = value << 8 | bytes[at + (bytes[0] == 'M' ? i : size - 1 - i)];
    return value;
  }
};

}  // namespace

void Metadata::read(int n, Bytes segment) {
  constexpr auto kExif = "Exif\0\0"sv, kPhotoshop = "Photoshop 3.0\0"sv;
  if (n == 0 && segment.starts_with("JFIF")) {
    expect(segment.size >= 7, kDamagedMetadata);
    has_jfif_ |= segment.size >= 14 && segment[4] == 0;
  } else if (n == 1 && segment.starts_with(kExif)) {
    read_exif(segment.from(kExif.size()));
  } else if (n == 1 && segment.starts_with("http://ns.adobe.com/xap/1.0/\0"sv)) {
    xmp_ = segment;
  } else if (n == 2 && segment.starts_with("ICC_PROFILE\0"sv)) {
    expect(segment.size >= 14, kDamagedMetadata);
  } else if (n == 13 && segment.starts_with(kPhotoshop)) {
    check_photoshop_resources(segment, kPhotoshop.size());
  } else if (n == 14 && segment.starts_with("Adobe")) {
    expect(segment.size >= 7, kDamagedMetadata);
    if (segment.size >= 12) adobe_transform_ = segment[11];
  }
}

// Reads the first directory (TIFF 6.0, section 2).
void Metadata::read_exif(Bytes bytes) {
  constexpr uint32_t kOrientationTag = 0x0112, kXResolutionTag = 0x011A, kEntryBytes = 12;
  enum Type { kByte = 1, kAscii = 2, kShort = 3, kUndefined = 7 };
  constexpr uint8_t kTypeBytes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8};

  const Tiff tiff{bytes};
  const bool first = !has_exif_;
  has_exif_ = irregular_exif_ = true;
  if (!first || !tiff.has(0, 8) || !(bytes.starts_with("II*\0"sv) || bytes.starts_with("MM\0*"sv))) return;
  const size_t directory = tiff.number(4, 4);
  if (!tiff.has(directory, 2)) return;

  bool regular = true;
  size_t at = directory + 2;
  for (uint32_t left = tiff.number(directory, 2); left > 0; --left, at += kEntryBytes) {
    if (!tiff.has(at, kEntryBytes)) return;
    const uint32_t tag = tiff.number(at, 2), type = tiff.number(at + 2, 2), count = tiff.number(at + 4, 4);
    const uint64_t size = type < sizeof(kTypeBytes) ? uint64_t{count} * kTypeBytes[type] : 0;
    regular &= type < sizeof(kTypeBytes) && (size <= 4 || tiff.has(tiff.number(at + 8, 4), size));
    // Pillow reads the resolution on opening, and some strings there make it give up.
    expect(tag != kXResolutionTag || (type != kByte && type != kAscii && type != kUndefined), kDamagedMetadata);
    if (tag == kOrientationTag) {
      regular &= type == kShort && count == 1;
      exif_orientation_ = tiff.number(at + 8, 2);
    }
  }
  irregular_exif_ = !regular;
}

uint8_t Metadata::orientation() const {
  expect(!irregular_exif_, "irregular EXIF data");
  expect(exif_orientation_ >= 0 || xmp_.text().find("tiff:Orientation") == std::string_view::npos,
         "orientation given in XMP");
  return exif_orientation_ >= 1 && exif_orientation_ <= 8 ? exif_orientation_ : 1;
}

}  // namespace torch_rocal::jpeg
