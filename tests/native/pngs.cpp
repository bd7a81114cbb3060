// Takes files through the PNG parser and kernels, without torch, for the sanitizers to watch. Every buffer has exactly
// the size that its plan asks for. Prints how many files were decoded, damaged and declined.
#include "common/kernels.h"
#include "host/png/planner.h"
#include "records.h"

using namespace torch_rocal;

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
  decode_files(count, paths, png::parse, [](const char*, const Memory& record, Random& random) {
    const png::Frame& frame = png::frame_of(record.data());
    const Rect part = draw_crop_box(random, frame.height, frame.width, {0.05, 1}, {0.3, 3});
    const Rect region = random.below(2) ? part : Rect{0, 0, frame.height, frame.width};
    return decode(record, random_form(random, frame), region);
  });
}
