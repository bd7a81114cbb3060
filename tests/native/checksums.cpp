// Decodes and resamples a random region of each file on the CPU. Prints a line for each that the parser takes: the
// checksums of both results, or "damaged".
#include <cstdio>
#include <fstream>
#include <iterator>

#include "host/jpeg/decoder.h"
#include "host/random.h"
#include "host/resample/planner.h"
#include "host/resample/views.h"

using namespace torch_rocal;
using Memory = std::vector<uint8_t>;

namespace {

size_t checksum(const Memory& bytes) { return std::hash<std::string_view>()(Bytes{bytes.data(), bytes.size()}.text()); }

Memory resample_randomly(Random& random, const Memory& pixels, const Rect& region, jpeg::Mode mode) {
  resample::View view = resample::whole_view(0, region.height, region.width);
  resample::resize(0, view, 1 + random.below(90), 1 + random.below(90));
  if (random.below(2)) resample::flip(view, random.below(2));
  if (random.below(2)) resample::extend(0, view, {random.below(9) - 6, random.below(9) - 6, 35, 41});
  resample::Plan plan{};
  plan.filter = resample::Filter(random.below(int(resample::Filter::kCatmullRom) + 1));
  plan.padding = resample::Padding(random.below(int(resample::Padding::kSymmetric) + 1));
  plan.channels = mode == jpeg::Mode::kGray ? 1 : 3;
  plan.output_bytes = 1;

  const int64_t height = view.axes[0].output.length, width = view.axes[1].output.length, step = jpeg::pixel_bytes(mode);
  Memory output(plan.channels * height * width);
  const Images from{{{0, {step * region.width, step}, 1}}, {}, int64_t(pixels.size())};
  const Images to{{{0, {width, 1}, height * width}}, {}, int64_t(output.size())};
  std::vector<uint32_t> levels(plan.channels * resample::kLevels);
  for (size_t i = 0; i < levels.size(); ++i) levels[i] = i % resample::kLevels;
  const resample::ImageJob image = resample::plan_images(plan, &view, from, to, true)[0];
  resample::resample_on_cpu(plan, image, levels.data(), pixels.data(), output.data());
  return output;
}

}  // namespace

int main(int count, char** paths) {
  for (int i = 1; i < count; ++i) {
    std::ifstream stream(paths[i], std::ios::binary);
    const Memory file(std::istreambuf_iterator<char>(stream), {});
    Buffer record;
    if (jpeg::parse({file.data(), file.size()}, {kMaxPixels, false}, record) != nullptr) continue;
    const jpeg::Frame& frame = jpeg::frame_of(record.data());

    Random random(i, 0);
    const auto mode = jpeg::Mode(random.below(int(jpeg::Mode::kGray) + 1));
    const Rect box = draw_crop_box(random, frame.height, frame.width, {0.05, 1.5}, {0.3, 3});
    const jpeg::Request request(record.data(), 0, 0, box, mode, 0);
    Memory pixels(request.pixel_bytes);
    if (jpeg::decode_on_cpu(request, mode, pixels.data())) {
      std::printf("%zx %zx\n", checksum(pixels),
                  checksum(resample_randomly(random, pixels, request.image.region, mode)));
    } else {
      std::puts("damaged");
    }
  }
}
