// Takes files through the parser, both decoders and both resamplers, without torch, for the sanitizers to watch.
// Every buffer has exactly the size that its plan asks for. Prints how many files were decoded, damaged and declined.
#include "common/kernels.h"
#include "host/jpeg/decoder.h"
#include "host/jpeg/planner.h"
#include "host/resample/planner.h"
#include "host/resample/views.h"
#include "records.h"

using namespace torch_rocal;

namespace {

bool decode_in_emulator(const jpeg::Request& request, Memory& pixels) {
  jpeg::Planner planner;
  Buffer lists;
  planner.add(request);
  const jpeg::Plan plan = planner.finish(jpeg::Mode::kRgb, lists);
  Memory workspace(plan.workspace_bytes(), 0xA7);
  std::memcpy(workspace.data(), request.record, request.frame.record_bytes);
  std::memcpy(plan.lists.items.in(workspace.data()), lists.data(), lists.size());
  int32_t damaged = 0;
  torch_rocal_kernels()->decode_jpeg(plan, workspace.data(), pixels.data(), &damaged, nullptr);
  return damaged == 0;
}

resample::View random_view(Random& random, int32_t height, int32_t width) {
  resample::View view = resample::whole_view(0, height, width);
  const Rect box = draw_crop_box(random, height, width, {0.05, 1.5}, {0.3, 3});
  resample::crop(0, view, {box.top, box.left, box.height, box.width});
  if (random.below(2)) resample::flip(view, random.below(2));
  resample::resize(0, view, 1 + random.below(50), 1 + random.below(50));
  if (random.below(2)) resample::extend(0, view, {random.below(9) - 6, random.below(9) - 6, 35, 40});
  return view;
}

Memory resample_pixels(resample::Plan plan, const resample::View& view, const jpeg::Request& request,
                       const Memory& pixels, bool emulated) {
  int64_t layout[5];
  request.write_layout(layout);
  const int64_t height = view.axes[0].output.length, width = view.axes[1].output.length;
  Memory output(3 * height * width);
  const Images from{{{4 * layout[0], {4 * layout[3], 4 * layout[4]}, 1}}, {}, int64_t(pixels.size())};
  const Images to{{{0, {width, 1}, height * width}}, {}, int64_t(output.size())};
  std::vector<resample::ImageJob> images = resample::plan_images(plan, &view, from, to, true);
  std::vector<uint32_t> levels(3 * resample::kLevels);
  for (size_t i = 0; i < levels.size(); ++i) levels[i] = i % resample::kLevels;
  if (!emulated) {
    resample::resample_on_cpu(plan, images[0], levels.data(), pixels.data(), output.data());
    return output;
  }
  Buffer lists;
  resample::plan_tasks(plan, images, levels.data(), lists);
  Memory workspace(plan.workspace_bytes(), 0xA7);
  std::memcpy(plan.lists.items.in(workspace.data()), lists.data(), lists.size());
  torch_rocal_kernels()->resample(plan, workspace.data(), pixels.data(), output.data(), nullptr);
  return output;
}

}  // namespace

int main(int count, char** paths) {
  decode_files(count, paths, jpeg::parse, [](const char* path, const Memory& record, Random& random) {
    const jpeg::Frame& frame = jpeg::frame_of(record.data());
    const resample::View view = frame.transposed() ? random_view(random, frame.width, frame.height)
                                                   : random_view(random, frame.height, frame.width);
    resample::Plan plan{};
    plan.filter = resample::Filter(random.below(int(resample::Filter::kPlainBicubic) + 1));
    plan.padding = resample::Padding(random.below(int(resample::Padding::kSymmetric) + 1));
    plan.channels = 3;
    plan.output_bytes = 1;
    const Rect region = resample::footprint(view, plan.filter, plan.padding);
    const jpeg::Request request(record.data(), 0, 0, region, jpeg::Mode::kRgb, 0);

    Memory on_cpu(request.pixel_bytes), emulated(request.pixel_bytes);
    const bool cpu_trusts = jpeg::decode_on_cpu(request, jpeg::Mode::kRgb, on_cpu.data());
    const bool both_trust = decode_in_emulator(request, emulated) && cpu_trusts;
    const bool same =
        resample_pixels(plan, view, request, on_cpu, false) == resample_pixels(plan, view, request, emulated, true);
    if (both_trust && !same) {
      std::fprintf(stderr, "%s: the CPU and the kernels disagree\n", path);
      std::exit(1);
    }
    return both_trust;
  });
}
