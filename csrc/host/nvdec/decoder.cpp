#include "host/nvdec/decoder.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace torch_rocal::nvdec {
namespace {

constexpr unsigned kAhead = 3;  // Pictures that the engine has before it while the oldest is waited for.
constexpr unsigned kOutputs = 2;
constexpr int kHighPriority = -1;  // Or a long training kernel would hold up each frame's copy.
constexpr auto kPoll = std::chrono::microseconds(100);
constexpr int kMostPolls = 20000;
constexpr char kLostPicture[] = "NVDEC does not find one frame in each of its packets";

// The driver does not tell. It pads rows and heights, and keeps motion vectors beside each surface. On an H100,
// H.264 from 256 to 1080 rows took about 2.5 bytes for each padded pixel.
int64_t estimate_bytes(const Creation& made) {
  const int64_t samples = round_up<int64_t>(made.most_width, 256) * round_up<int64_t>(made.most_height, 64);
  return (made.surfaces + made.outputs) * samples * (made.extra_bits ? 10 : 5) / 2;
}

}  // namespace

Decoder::~Decoder() {
  abandon();
  destroy();
  if (stream_) gpu_.cuStreamDestroy_v2(stream_);
}

template <class Call>
int Decoder::guard(Call call) {
  try {
    return failure_ ? 0 : call();
  } catch (...) {
    failure_ = std::current_exception();
    return 0;
  }
}

void Decoder::start(int codec, const video::Planes& planes) {
  if (!stream_) gpu_.check(gpu_.cuStreamCreateWithPriority(&stream_, kNonBlocking, kHighPriority), "make a stream");
  Parsing parsing{.codec = codec, .surfaces = 1, .context = this};
  parsing.on_format = [](void* self, const Format* format) {
    Decoder& decoder = *static_cast<Decoder*>(self);
    return decoder.guard([&] { return decoder.configure(*format); });
  };
  parsing.on_picture = [](void* self, PictureHead* picture) {
    Decoder& decoder = *static_cast<Decoder*>(self);
    return decoder.guard([&] { return decoder.decode(*picture); });
  };
  planes_ = planes;
  gpu_.check(gpu_.cuvidCreateVideoParser(&parser_, &parsing), "make a parser");
}

void Decoder::send(std::string_view picture, Places places) {
  sent_.push_back(std::move(places));
  parse({kEndOfPicture, picture.size(), picture.data(), 0});
}

void Decoder::finish() {
  if (!parser_) return;
  parse({kEndOfStream, 0, nullptr, 0});
  if (!sent_.empty()) throw Fault{kLostPicture};
  while (!decoding_.empty()) take_oldest();
  gpu_.check(gpu_.cuStreamSynchronize(stream_), "copy a frame");
  gpu_.cuvidDestroyVideoParser(std::exchange(parser_, nullptr));
}

void Decoder::abandon() {
  if (!parser_) return;
  gpu_.cuvidDestroyVideoParser(std::exchange(parser_, nullptr));
  gpu_.cuStreamSynchronize(stream_);
  if (!decoding_.empty()) destroy();  // It is still at work on those surfaces.
  sent_.clear(), decoding_.clear();
}

void Decoder::parse(Input input) {
  const int result = gpu_.cuvidParseVideoData(parser_, &input);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  gpu_.check(result, "parse a packet");
}

// Returns how many surfaces the parser may use.
int Decoder::configure(const Format& format) {
  if (format.chroma != kChroma420 || format.extra_bits != format.extra_chroma_bits || !format.is_progressive ||
      planes_.sample_bytes != (format.extra_bits ? 2 : 1)) {
    throw Fault{"it is not progressive 4:2:0"};
  }
  if (format.right - format.left != planes_.width || format.bottom - format.top != planes_.height) {
    throw Fault{"its frames have to be scaled"};
  }
  while (!decoding_.empty()) take_oldest();
  format_ = format;
  const bool fits = made_.codec == format.codec && made_.extra_bits == format.extra_bits &&
                    made_.most_width >= format.width && made_.most_height >= format.height &&
                    made_.surfaces >= format.least_surfaces + kAhead;
  if (!decoder_ || !fits) {
    create(format);
  } else if (made_.width != format.width || made_.height != format.height) {
    Change change{format.width, format.height, format.width, format.height, unsigned(made_.surfaces)};
    change.shown = {0, 0, int16_t(format.width), int16_t(format.height)};
    if (gpu_.cuvidReconfigureDecoder(decoder_, &change) != 0) create(format);
    made_.width = format.width, made_.height = format.height;
  }
  return int(made_.surfaces);
}

// It is as large as any before it, so that upright and wide videos in turn need no further one.
void Decoder::create(const Format& format) {
  Creation next{format.width, format.height, format.least_surfaces + kAhead, format.codec, kChroma420, kOnEngines};
  next.extra_bits = format.extra_bits, next.output_format = format.extra_bits ? kP016 : kNv12;
  next.most_width = next.output_width = format.width, next.most_height = next.output_height = format.height;
  next.shown = {0, 0, int16_t(format.width), int16_t(format.height)}, next.outputs = kOutputs;
  if (decoder_) {
    next.most_width = greater(next.width, made_.most_width), next.surfaces = greater(next.surfaces, made_.surfaces);
    next.most_height = greater(next.height, made_.most_height);
  }
  destroy();
  if (!allows_(estimate_bytes(next))) throw Fault{"memory_limit has no room for another decoder"};
  made_ = next;
  if (const int result = gpu_.cuvidCreateDecoder(&decoder_, &next); result != 0) {
    decoder_ = nullptr;
    allows_(-estimate_bytes(made_));
    gpu_.check(result, "make a decoder");
  }
}

void Decoder::destroy() {
  if (!decoder_) return;
  gpu_.cuStreamSynchronize(stream_);
  gpu_.cuvidDestroyDecoder(std::exchange(decoder_, nullptr));
  allows_(-estimate_bytes(made_));
}

int Decoder::decode(PictureHead& picture) {
  if (sent_.empty() || picture.is_field || !decoder_) throw Fault{kLostPicture};
  const auto is_lost = [](const auto& each) { return each.is_used && each.is_absent; };
  if (format_.codec == kH264 && std::ranges::any_of(picture.h264.references, is_lost)) {
    throw Fault{kLostReference};
  }
  const auto is_in_use = [&] { return std::ranges::count(decoding_, picture.surface, &Decoding::surface) > 0; };
  while (decoding_.size() > kAhead || is_in_use()) take_oldest();
  decoding_.push_back({picture.surface, std::move(sent_.front())});
  sent_.pop_front();
  gpu_.check(gpu_.cuvidDecodePicture(decoder_, &picture), "decode a frame");
  return 1;
}

void Decoder::take_oldest() {
  const Decoding& oldest = decoding_.front();
  check_status(oldest.surface);
  if (!oldest.places.empty()) take(oldest);
  decoding_.pop_front();
}

// The next mapping is on the same stream as these copies, so it cannot overtake them.
void Decoder::take(const Decoding& picture) {
  Mapping mapping{.is_progressive = 1, .stream = stream_};
  uint64_t frame = 0;
  unsigned pitch = 0;
  gpu_.check(gpu_.cuvidMapVideoFrame64(decoder_, picture.surface, &frame, &pitch, &mapping), "map a frame");
  try {
    for (const uint64_t place : picture.places) copy(frame, pitch, place);
  } catch (...) {
    gpu_.cuvidUnmapVideoFrame64(decoder_, frame);
    throw;
  }
  gpu_.check(gpu_.cuvidUnmapVideoFrame64(decoder_, frame), "unmap a frame");
}

// It sleeps, where a mapping would spin on a core.
void Decoder::check_status(int surface) {
  Status status{};
  for (int polls = 0; polls < kMostPolls; ++polls) {
    gpu_.check(gpu_.cuvidGetDecodeStatus(decoder_, surface, &status), "tell whether a frame is damaged");
    if (status.value != kInProgress) break;
    std::this_thread::sleep_for(kPoll);
  }
  if (status.value != kFlawless) throw Fault{"NVDEC finds damage in it"};
}

void Decoder::copy(uint64_t frame, size_t pitch, uint64_t place) {
  const size_t sample = planes_.sample_bytes;
  const auto copy_rows = [&](size_t first, size_t rows, size_t samples) {
    const Copy::Side from{
        .memory = kDeviceMemory, .device = frame + first * pitch + format_.left * sample, .pitch = pitch};
    const Copy job{from, {.memory = kDeviceMemory, .device = place, .pitch = samples * sample}, samples * sample, rows};
    gpu_.check(gpu_.cuMemcpy2DAsync_v2(&job, stream_), "copy a frame");
    place += rows * samples * sample;
  };
  copy_rows(format_.top, planes_.height, planes_.width);
  copy_rows(round_up(format_.height, 2u) + format_.top / 2, planes_.chroma_height, 2 * planes_.chroma_width);
}

}  // namespace torch_rocal::nvdec
