// Converts video frames of random sizes, subsamplings, colours, turns and regions, on the CPU and in the emulator, for
// the sanitizers to watch. Every buffer has exactly the size that it needs, or a byte less, which must be refused.
// Prints how many frames were converted and how many were refused.
#include <cstdio>
#include <stdexcept>

#include "common/kernels.h"
#include "emulator/runtime.h"
#include "host/random.h"
#include "host/yuv/convert.h"

using namespace torch_rocal;
using namespace torch_rocal::yuv;
using Memory = std::vector<uint8_t>;

namespace {

Stored random_frame(Random& random) {
  const int64_t limit = random.below(3) ? 12 : 90;  // The larger ones take several blocks.
  const int64_t height = 1 + random.below(limit), width = 1 + random.below(limit), bytes = 1 + random.below(2);
  const auto chroma = [&](int64_t luma) {
    return random.below(5) ? ceil_div(luma, int64_t{1} << random.below(3)) : 1 + random.below(luma);
  };
  Stored stored{0, bytes * random.below(3), bytes, height, width, chroma(height), chroma(width), random.below(8), 1, 0};
  if (random.below(2)) stored.chroma_step = 2, stored.spare_bits = random.below(8);
  return stored;
}

Colours random_colours(Random& random, double reach) {
  const auto entry = [&](double most) { return float((2 * random.uniform() - 1) * most); };
  const auto origin = [&] { return random.below(4) ? float(1 + random.below(3)) / 4 : entry(reach); };
  const float transfer = random.below(2) ? 1 : random.below(2) ? kPq : kHlg;
  Colours colours{{}, origin(), origin(), float(random.below(2)), transfer, {}, {}};
  for (int row = 0; row < 3; ++row) {
    for (int i = 0; i < 4; ++i) colours.matrix[row][i] = entry(reach) + (i == 3 && reach <= 1) * 128;
    for (float& each : colours.gamut[row]) each = entry(greater(reach, 2.0));
    colours.luminance[row] = entry(greater(reach, 1.0));
  }
  return colours;
}

Region random_region(Random& random, Size shown) {
  if (random.below(3) == 0) return {0, 0, shown.height, shown.width};
  const int64_t top = random.below(shown.height), left = random.below(shown.width);
  return {top, left, 1 + random.below(shown.height - top), 1 + random.below(shown.width - left)};
}

// Has room for the region alone, planar or interleaved.
Images random_output(Random& random, Size shown, const Region& region, int channels) {
  const bool interleaved = channels == 4 || random.below(2);
  const int64_t pitch = interleaved ? channels : 1, row = region.width * pitch, pixels = region.height * region.width;
  return {
      {{-region.top * row - region.left * pitch, {row, pitch}, interleaved ? 1 : pixels}}, {shown}, pixels * channels};
}

Memory convert(const Frame& frame, int channels, int64_t output_bytes, bool emulated) {
  Memory output(output_bytes, emulated ? 0xA7 : 0x58);  // So that a byte which neither writes differs.
  std::vector<Task> tasks;
  for (uint32_t first = 0; first < uint32_t(frame.region.height * frame.region.width); first += kBlockPixels) {
    tasks.push_back({0, 0, first});
  }
  tasks.shrink_to_fit();
  const Job job{&frame, tasks.data(), int64_t(tasks.size()), output.data(), channels, frame.colours.is_hdr()};
  if (emulated) {
    torch_rocal_kernels()->convert_yuv(job, nullptr);
  } else {
    convert_on_cpu(job, frame, 0, frame.region.height / 2);
    convert_on_cpu(job, frame, frame.region.height / 2, frame.region.height);
  }
  return output;
}

}  // namespace

int main() {
  int converted = 0, refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    Random random(trial, 0);
    emulator::torch_rocal_set_wave_size(trial % 2 ? 32 : 64);
    const Stored stored = random_frame(random);
    const Size shown = stored.turn & kTranspose ? Size{stored.width, stored.height} : Size{stored.height, stored.width};
    const Region region = random_region(random, shown);
    const int channels = random.below(3) ? 3 + random.below(2) : 1;
    Images output = random_output(random, shown, region, channels);

    const int64_t flaw = random.below(12);
    const int64_t samples = stored.height * stored.width + 2 * stored.chroma_height * stored.chroma_width;
    Memory planes(stored.source + samples * stored.sample_bytes - (flaw == 0));
    output.extent -= flaw == 1;
    for (uint8_t& byte : planes) byte = uint8_t(random.below(256));
    const double reach = random.below(10) == 0 ? 4096 : stored.sample_bytes == 1 ? 1 : 1.0 / 256;
    const Colours colours = random_colours(random, reach);

    Frame frame;
    try {
      frame = plan_frame(stored, colours, region, {planes.data(), planes.size()}, output, 0, channels);
    } catch (const std::invalid_argument& error) {
      ++refused;
      if (flaw < 2) continue;
      std::fprintf(stderr, "trial %d: %s\n", trial, error.what());
      return 1;
    }
    if (convert(frame, channels, output.extent, false) != convert(frame, channels, output.extent, true)) {
      std::fprintf(stderr, "trial %d: the CPU and the kernel disagree\n", trial);
      return 1;
    }
    ++converted;
  }
  std::printf("%d %d\n", converted, refused);
}
