#include "host/audio/containers.h"

#include <array>

namespace torch_rocal::audio {
namespace {

uint32_t little32(Bytes bytes, size_t at) {
  return bytes[at] | bytes[at + 1] << 8 | bytes[at + 2] << 16 | uint32_t{bytes[at + 3]} << 24;
}

uint32_t big32(Bytes bytes, size_t at) { return bytes.big_endian16(at) << 16 | bytes.big_endian16(at + 2); }

// After 12 bytes come chunks: a name, a size, and that many bytes, padded to an even count.
Verdict inspect_wav(Bytes file) {
  constexpr uint32_t kLeastStandIn = 0x7FFF0000;  // Programs that write to a pipe put such a size, not knowing it.
  constexpr uint32_t kMpeg = 0x50, kMp3 = 0x55;   // Of the format chunk's first 16 bits. Their length is guessed.
  Verdict if_whole = Verdict::kWhole;
  for (size_t at = 12; at + 8 <= file.size;) {
    const size_t size = little32(file, at + 4);
    if (file.from(at).starts_with("data")) {
      return size >= kLeastStandIn || size <= file.size - at - 8 ? if_whole : Verdict::kCutShort;
    }
    if (file.from(at).starts_with("fmt ") && at + 12 <= file.size) {
      const uint32_t encoding = little32(file, at + 8) & 0xFFFF;
      if (encoding == kMpeg || encoding == kMp3) if_whole = Verdict::kForFfmpeg;
    }
    at += 8 + size + size % 2;
  }
  return Verdict::kForFfmpeg;
}

// RFC 3533, section 6.
constexpr auto kOggCrcTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte << 24;
    for (int bit = 0; bit < 8; ++bit) crc = crc << 1 ^ (crc >> 31 ? 0x04C11DB7 : 0);
    table[byte] = crc;
  }
  return table;
}();

// The checksum is of the whole page, with zeros in its own place.
bool is_intact(Bytes page) {
  constexpr size_t kCrcAt = 22;
  uint32_t crc = 0;
  for (size_t i = 0; i < page.size; ++i) crc = crc << 8 ^ kOggCrcTable[crc >> 24 ^ (i - kCrcAt < 4 ? 0 : page[i])];
  return crc == little32(page, kCrcAt);
}

// A page's header ends in the count of its segments, whose sizes follow.
Verdict inspect_ogg(Bytes file) {
  constexpr size_t kFlagsAt = 5, kSerialAt = 14, kHeaderBytes = 27;
  constexpr uint8_t kEndsStream = 4;
  Verdict if_whole = Verdict::kWhole;
  bool has_ended = false;
  for (Bytes rest = file; rest.size != 0;) {
    if (rest.size < kHeaderBytes) return has_ended ? if_whole : Verdict::kCutShort;
    if (!rest.starts_with("OggS")) return has_ended || rest.starts_with("TAG") ? if_whole : Verdict::kDamaged;
    if (has_ended || little32(rest, kSerialAt) != little32(file, kSerialAt)) if_whole = Verdict::kForFfmpeg;
    has_ended = rest[kFlagsAt] & kEndsStream;
    const size_t body = kHeaderBytes + rest[kHeaderBytes - 1];
    size_t end = body;
    for (size_t i = kHeaderBytes; i < lesser(body, rest.size); ++i) end += rest[i];
    if (end > rest.size) return Verdict::kCutShort;
    if (!is_intact({rest.data, end})) return Verdict::kDamaged;
    rest = rest.from(end);
  }
  return if_whole;
}

// An MPEG frame starts with eleven ones.
bool may_hold_frames(Bytes bytes) {
  for (size_t at = 0; at + 2 <= bytes.size; ++at) {
    if (bytes.big_endian16(at) >> 5 == 0x7FF) return true;
  }
  return false;
}

// Only a Xing header, in the first frame, gives an MP3 file's length: after its flags, the counts of frames and bytes.
Verdict inspect_mp3(Bytes file) {
  constexpr size_t kLatestTag = 38, kTagBytes = 16, kTrailerBytes = 512;
  constexpr uint32_t kHasCounts = 3;
  if (file.size < kLatestTag + kTagBytes || file.big_endian16(0) >> 5 != 0x7FF) return Verdict::kForFfmpeg;
  for (size_t at = 4; at <= kLatestTag; ++at) {
    if (!file.from(at).starts_with("Xing") && !file.from(at).starts_with("Info")) continue;
    if ((big32(file, at + 4) & kHasCounts) != kHasCounts || big32(file, at + 8) == 0) return Verdict::kForFfmpeg;
    const Bytes trailer = file.from(lesser<size_t>(big32(file, at + 12), file.size));  // Tags, or a joined file.
    return trailer.size > kTrailerBytes && may_hold_frames(trailer) ? Verdict::kForFfmpeg : Verdict::kWhole;
  }
  return Verdict::kForFfmpeg;
}

// ID3v2.4, section 3.1: ten bytes, of which the last four hold seven bits each of the size of the rest.
Bytes after_id3(Bytes file) {
  if (file.size < 10 || !file.starts_with("ID3")) return file;
  const size_t size = (file[6] & 127) << 21 | (file[7] & 127) << 14 | (file[8] & 127) << 7 | (file[9] & 127);
  return file.from(lesser(10 + size, file.size));
}

}  // namespace

Verdict inspect(Bytes file) {
  if (file.starts_with("RIFF")) return inspect_wav(file);
  if (file.starts_with("OggS")) return inspect_ogg(file);
  if (file.starts_with("fLaC")) return Verdict::kWhole;  // It states its length, which decoding checks.
  return inspect_mp3(after_id3(file));
}

}  // namespace torch_rocal::audio
