#include "host/png/parser.h"

#include "host/formats/crc32.h"
#include "host/png/metadata.h"

namespace torch_rocal::png {
namespace {

constexpr int32_t kLongestSide = 65535;   // One thread block takes a step for each row, and for each chunk of one.
constexpr int64_t kGreatestRatio = 1032;  // Of DEFLATE: 258 bytes for two bits.
constexpr size_t kZlibHeaderBytes = 2;

uint32_t big_endian32(Bytes bytes, size_t at) { return bytes.big_endian16(at) << 16 | bytes.big_endian16(at + 2); }

struct Chunk {
  std::string_view name;
  Bytes contents;
};

// 5.3
Chunk take_chunk(Bytes& rest) {
  constexpr size_t kFraming = 12;
  expect(rest.size >= kFraming && big_endian32(rest, 0) <= rest.size - kFraming, "cut short");
  const size_t length = big_endian32(rest, 0);
  const Chunk chunk{rest.text().substr(4, 4), {rest.data + 8, length}};
  expect(formats::crc32(rest.text().substr(4, 4 + length)) == big_endian32(rest, 8 + length), "a wrong checksum");
  rest = rest.from(kFraming + length);
  return chunk;
}

// 11.2.1
Frame read_header(Chunk chunk, int64_t max_pixels) {
  const Bytes header = chunk.contents;
  expect(chunk.name == "IHDR" && header.size == 13 && header[10] == 0 && header[11] == 0, "a damaged header");
  const uint32_t width = big_endian32(header, 0), height = big_endian32(header, 4), depth = header[8];
  const auto type = ColorType(header[9]);
  const bool is_packed = depth == 1 || depth == 2 || depth == 4;
  const bool has_channels = type == ColorType::kRgb || type == ColorType::kGrayAlpha || type == ColorType::kRgba;
  const bool is_known = type == ColorType::kPalette ? is_packed || depth == 8
                        : type == ColorType::kGray  ? is_packed || depth == 8 || depth == 16
                                                    : has_channels && (depth == 8 || depth == 16);
  expect(is_known && width != 0 && height != 0, "a damaged header");
  expect(header[12] == 0, "interlaced");
  expect(greater(width, height) <= kLongestSide && int64_t{width} * height <= max_pixels, "too large");
  return {0, {}, {}, 0, int32_t(height), int32_t(width), 0, type, uint8_t(depth)};
}

// Joins the run of IDAT chunks that starts with `chunk`, which it leaves at the one after them.
void read_stream(Chunk& chunk, Bytes& rest, Frame& frame, Buffer& record) {
  // The header goes just before an aligned place, where the DEFLATE stream then starts.
  frame.stream = {round_up(int64_t(record.size() + kZlibHeaderBytes), kRecordAlignment)};
  size_t end = frame.stream.bytes - kZlibHeaderBytes;
  record.resize(end + chunk.contents.size + rest.size);
  for (; chunk.name == "IDAT"; chunk = take_chunk(rest)) {
    std::memcpy(record.data() + end, chunk.contents.data, chunk.contents.size);
    end += chunk.contents.size;
  }
  const int64_t length = int64_t(end) - frame.stream.bytes;
  expect(int64_t{frame.height} * frame.pitch() <= kGreatestRatio * length, "cut short");
  frame.stream_bytes = uint32_t(length);
  // RFC 1950, 2.2: DEFLATE with a window of at most 32 KiB, and no dictionary.
  const uint32_t header = Bytes{record.data(), end}.big_endian16(frame.stream.bytes - kZlibHeaderBytes);
  expect((header & 0x8F20) == 0x0800 && header % 31 == 0, "damaged data");
  record.resize(frame.record_bytes = round_up(end + kStreamSlack, kRecordAlignment));
  std::memset(record.data() + end, 0, record.size() - end);
}

void read_file(Bytes rest, const ParseOptions& options, Buffer& record) {
  Frame frame = read_header(take_chunk(rest), options.max_pixels);
  Metadata metadata(options.read_orientation);
  record.reset();
  record.add<Frame>(1);
  Chunk chunk = take_chunk(rest);
  for (; chunk.name != "IDAT"; chunk = take_chunk(rest)) {
    const size_t size = chunk.contents.size;
    if (chunk.name != "PLTE") {
      metadata.check(chunk.name, chunk.contents, frame);
      continue;
    }
    expect(frame.palette_entries == 0 && size != 0 && size % 3 == 0 && size <= 3 * 256, "an irregular palette");
    frame.palette = record.append(chunk.contents.data, size), frame.palette_entries = uint16_t(size / 3);
  }
  expect(frame.palette_entries != 0 || frame.color_type != ColorType::kPalette, "an irregular palette");
  read_stream(chunk, rest, frame, record);
  for (; chunk.name != "IEND"; chunk = take_chunk(rest)) metadata.check(chunk.name, chunk.contents, frame);
  std::memcpy(record.data(), &frame, sizeof(frame));
}

}  // namespace

const char* parse(Bytes file, const ParseOptions& options, Buffer& record) {
  if (!has_signature(file)) return "not a PNG";
  if (file.size > kMaxFileBytes) return "too large";
  try {
    return read_file(file.from(8), options, record), nullptr;
  } catch (const Declined& declined) {
    return declined.reason;
  }
}

}  // namespace torch_rocal::png
