#include "host/png/metadata.h"

#include <dlfcn.h>

namespace torch_rocal::png {
namespace {

constexpr const char* kIrregular = "irregular metadata";
// Pillow refuses a chunk that inflates to over 1 MiB, and a file with over 64 MiB of text.
constexpr size_t kMostInflatedBytes = (1 << 20) - 1, kMostTextBytes = 16 << 20;

bool is_among(std::string_view text, std::initializer_list<std::string_view> others) {
  return std::find(others.begin(), others.end(), text) != others.end();
}

// Takes what comes before the next null byte off `rest`, with that byte.
std::string_view take_field(Bytes& rest) {
  const size_t end = rest.text().find('\0');
  expect(end != std::string_view::npos, kIrregular);
  const std::string_view field = rest.text().substr(0, end);
  rest = rest.from(end + 1);
  return field;
}

}  // namespace

void Metadata::check(std::string_view name, Bytes contents, const Frame& frame) {
  const auto is_letter = [](char letter) { return (letter | 32) >= 'a' && (letter | 32) <= 'z'; };
  expect(std::all_of(name.begin(), name.end(), is_letter) && name[0] >= 'a', "an unexpected chunk");
  expect(!is_among(name, {"acTL", "fcTL", "fdAT"}), "animated");
  expect(name != "eXIf" || !is_turned_, "EXIF data in a PNG");
  if (is_among(name, {"tEXt", "zTXt", "iTXt", "iCCP"})) return check_text(name, contents);

  const size_t key_bytes = frame.color_type == ColorType::kRgb ? 6 : 2;
  const std::pair<std::string_view, size_t> lengths[] = {{"gAMA", 4}, {"cHRM", 32}, {"sRGB", 1}, {"pHYs", 9}};
  for (const auto& [known, length] : lengths) expect(name != known || contents.size == length, kIrregular);
  if (name != "tRNS") return;
  expect(frame.color_type == ColorType::kPalette ? contents.size <= 256 : contents.size == key_bytes, kIrregular);
}

// 11.3.2.3 and 11.3.3
void Metadata::check_text(std::string_view name, Bytes rest) {
  const std::string_view keyword = take_field(rest);
  // Pillow keeps texts beside its own notes on the image.
  expect(!is_among(keyword, {"bbox", "interlace", "transparency", "default_image"}), kIrregular);
  bool is_compressed = name != "tEXt";
  if (name == "iTXt") {
    expect(rest.size != 0, kIrregular);
    is_compressed = rest[0] != 0, rest = rest.from(1);
  }
  if (name != "tEXt") expect(take_field(rest).empty(), kIrregular);  // The method of compression is 0.
  if (name == "iTXt") take_field(rest), take_field(rest);
  const Bytes text = is_compressed ? inflated(rest) : rest;
  expect((text_bytes_ += text.size) <= kMostTextBytes, kIrregular);
  if (!is_turned_) return;
  expect(!is_among(keyword, {"exif", "Raw profile type exif"}), "EXIF data in a PNG");
  expect(text.text().find("tiff:Orientation") == std::string_view::npos, "orientation given in XMP");
}

// By the system's zlib, which needs no headers this way.
Bytes Metadata::inflated(Bytes stream) {
  using Uncompress = int(uint8_t* to, unsigned long* to_size, const uint8_t* from, unsigned long from_size);
  static Uncompress* const uncompress = [] {
    void* const library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
    return library == nullptr ? nullptr : reinterpret_cast<Uncompress*>(dlsym(library, "uncompress"));
  }();
  thread_local Buffer text;
  unsigned long size = kMostInflatedBytes;
  text.resize(size);
  expect(uncompress != nullptr, "compressed metadata, and no zlib to read it");
  expect(uncompress(text.data(), &size, stream.data, stream.size) == 0, kIrregular);
  return {text.data(), size};
}

}  // namespace torch_rocal::png
