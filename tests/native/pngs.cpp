// Takes files through the PNG parser and kernels, without torch, for the sanitizers to watch. Every buffer has exactly
// the size that its plan asks for. Prints how many files were decoded, damaged and declined.
#include <cstdio>
#include <fstream>
#include <iterator>

#include "common/kernels.h"
#include "emulator/runtime.h"
#include "host/png/planner.h"
#include "host/random.h"

using namespace torch_rocal;
using Memory = std::vector<uint8_t>;

namespace {

Form random_form(Random& random, const png::Frame& frame) {
  const auto mode = Colors(random.below(frame.channels() == 1 ? 5 : 4));
  if (mode == Colors::kUnchanged) return {mode, frame.channels(), ceil_div(frame.depth, 8), false};
  return {mode, mode == Colors::kGray ? 1 : mode == Colors::kStored ? 2 : 3, 1, random.below(2) == 0};
}

bool decode(const Memory& record, Form form, Rect region) {
  png::Planner planner(record.data(), form);
  Memory pixels(planner.add(0, 0, region, 0));
  Uploads uploads;
  Buffer lists;
  const png::Plan plan = planner.finish(uploads, lists);
  if (plan.workspace_bytes() > planner.workspace_bound()) std::abort();
  Memory workspace(plan.workspace_bytes(), 0xA7);
  std::memcpy(workspace.data(), record.data(), record.size());
  std::memcpy(plan.lists.items.in(workspace.data()), lists.data(), lists.size());
  int32_t damaged = 0;
  torch_rocal_kernels()->decode_png(plan, workspace.data(), pixels.data(), &damaged, nullptr);
  return damaged == 0;
}

}  // namespace

int main(int count, char** paths) {
  int decoded = 0, damaged = 0, declined = 0;
  for (int i = 1; i < count; ++i) {
    std::ifstream stream(paths[i], std::ios::binary);
    const std::string contents(std::istreambuf_iterator<char>(stream), {});
    const Memory file(contents.begin(), contents.end());
    Buffer parsed;
    if (png::parse({file.data(), file.size()}, {kMaxPixels, i % 2 == 0}, parsed) != nullptr) {
      ++declined;
      continue;
    }
    const Memory record(parsed.data(), parsed.data() + parsed.size());
    const png::Frame& frame = png::frame_of(record.data());
    Random random(i, 0);
    emulator::torch_rocal_set_wave_size(32 << random.below(2));
    const Rect part = draw_crop_box(random, frame.height, frame.width, {0.05, 1}, {0.3, 3});
    const Rect region = random.below(2) ? part : Rect{0, 0, frame.height, frame.width};
    ++(decode(record, random_form(random, frame), region) ? decoded : damaged);
  }
  std::printf("%d %d %d\n", decoded, damaged, declined);
}
