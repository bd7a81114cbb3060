// The operator that turns the planes of video frames into pixels.
#include "host/pool.h"
#include "host/tasks.h"
#include "host/yuv/convert.h"
#include "ops/backend.h"
#include "ops/images.h"

namespace torch_rocal::yuv {
namespace {

constexpr int32_t kRowsAThread = 128;

void run_on_cpu(const Job& job, const std::vector<Frame>& frames) {
  std::vector<std::pair<const Frame*, int32_t>> bands;
  for (const Frame& frame : frames) {
    for (int32_t row = 0; row < frame.region.height; row += kRowsAThread) bands.emplace_back(&frame, row);
  }
  parallel_for(bands.size(), [&](int64_t i) {
    const auto [frame, row] = bands[i];
    convert_on_cpu(job, *frame, row, lesser(row + kRowsAThread, frame->region.height));
  });
}

// `frames` has a `Stored` for each, and `colours` a `Colours`. Only the `regions` of the output are written.
void convert_yuv(std::vector<Tensor> buffers, const Tensor& frames_tensor, const Tensor& colours,
                 const Tensor& regions_tensor, Tensor output, std::optional<Tensor> layout) {
  require(output.scalar_type() == ScalarType::Byte, "the output must be uint8");
  std::vector<Bytes> contents;
  for (const Tensor& each : buffers) {
    require(each.scalar_type() == ScalarType::Byte && each.is_contiguous() && is_aligned(each, 2) &&
                on_same_device(each, output),
            "buffers must be contiguous, aligned uint8 tensors on the output's device");
    contents.push_back({bytes_of(each), size_t(each.numel())});
  }
  const PerImage<Stored> stored(frames_tensor, "frames");
  const int64_t count = stored.size();
  const PerImage<Region> regions(regions_tensor, "regions", count);
  require(colours.is_cpu() && colours.scalar_type() == ScalarType::Float && colours.is_contiguous() &&
              colours.numel() * sizeof(float) == count * sizeof(Colours),
          "colours must be a contiguous float32 CPU tensor with a row for each frame");
  const Images to = locate(output, layout, count);
  const auto channels = int32_t(output.size(1));
  require(channels == 1 || channels == 3 || (channels == 4 && is_aligned(output, 4)),
          "the output must have one or three channels, or four aligned ones");
  if (count == 0) return;

  std::vector<Frame> frames;
  bool has_hdr = false;
  for (int64_t i = 0; i < count; ++i) {
    const Colours& own = static_cast<const Colours*>(colours.data_ptr())[i];
    has_hdr |= own.is_hdr();
    require(size_t(stored[i].buffer) < contents.size(), "a frame must lie in one of the buffers");
    frames.push_back(plan_frame(stored[i], own, regions[i], contents[stored[i].buffer], to, i, channels));
  }
  Job job{nullptr, nullptr, 0, bytes_of(output), channels, has_hdr};
  const Backend backend(output);
  if (backend.kernels() == nullptr) return run_on_cpu(job, frames);

  TaskList tasks;
  for (uint32_t i = 0; i < count; ++i) {
    tasks.add({i, 0, 0}, uint32_t(frames[i].region.height * frames[i].region.width), kBlockPixels);
  }
  thread_local Buffer lists;
  lists.reset();
  const Offset<Frame> frame_list = lists.append(frames.data(), frames.size());
  const List<Task> task_list = tasks.write(lists, 0);
  Tensor workspace = torch::stable::new_empty(output, {int64_t(lists.size())}, ScalarType::Byte);
  backend.upload(workspace, 0, lists);
  job.frames = frame_list.in(bytes_of(workspace));
  job.tasks = task_list.items.in(bytes_of(workspace));
  job.task_count = task_list.count;
  backend.kernels()->convert_yuv(job, backend.stream());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torch_rocal, m) {
  m.def(
      "convert_yuv(Tensor[] buffers, Tensor frames, Tensor colours, Tensor regions, Tensor(a!) output, "
      "Tensor? layout) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torch_rocal, CompositeExplicitAutograd, m) { m.impl("convert_yuv", TR_BOX(&convert_yuv)); }

}  // namespace torch_rocal::yuv
