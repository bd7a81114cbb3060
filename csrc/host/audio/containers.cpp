#include "host/audio/containers.h"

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

// RFC 3533, section 6: a page's header ends in the count of its segments, whose sizes follow.
Verdict inspect_ogg(Bytes file) {
  constexpr size_t kFlagsAt = 5, kSerialAt = 14, kHeaderBytes = 27;
  constexpr uint8_t kEndsStream = 4;
  bool has_ended = false;
  for (size_t at = 0; at < file.size;) {
    if (file.size - at < kHeaderBytes) return has_ended ? Verdict::kWhole : Verdict::kCutShort;
    if (!file.from(at).starts_with("OggS")) return has_ended ? Verdict::kWhole : Verdict::kForFfmpeg;
    if (has_ended || little32(file, at + kSerialAt) != little32(file, kSerialAt)) return Verdict::kForFfmpeg;
    has_ended = file[at + kFlagsAt] & kEndsStream;
    const size_t sizes = at + kHeaderBytes, body = sizes + file[sizes - 1];
    at = body;
    for (size_t i = sizes; i < lesser(body, file.size); ++i) at += file[i];
    if (at > file.size) return Verdict::kCutShort;
  }
  return Verdict::kWhole;
}

// Only a Xing header, in the first frame, gives an MP3 file's length: after its flags, the counts of frames and bytes.
Verdict inspect_mp3(Bytes file) {
  constexpr size_t kLatestTag = 38, kTagBytes = 16, kTrailerBytes = 512;
  constexpr uint32_t kHasCounts = 3;
  if (file.size < kLatestTag + kTagBytes || file.big_endian16(0) >> 5 != 0x7FF) return Verdict::kForFfmpeg;
  for (size_t at = 4; at <= kLatestTag; ++at) {
    if (!file.from(at).starts_with("Xing") && !file.from(at).starts_with("Info")) continue;
    const bool counts_all = (big32(file, at + 4) & kHasCounts) == kHasCounts && big32(file, at + 8) != 0 &&
                            file.size <= big32(file, at + 12) + kTrailerBytes;  // Not so where files were joined.
    return counts_all ? Verdict::kWhole : Verdict::kForFfmpeg;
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
