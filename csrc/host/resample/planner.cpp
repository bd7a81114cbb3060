#include "host/resample/planner.h"

#include "host/errors.h"
#include "host/resample/views.h"
#include "host/tasks.h"

namespace torch_rocal::resample {
namespace {

constexpr int kPackedBytes = 4;

int32_t length_of(const ImageJob& image, int axis) { return image.axes[axis].axis.output.length; }

int32_t first_axis(const View& view, Filter filter) {
  const int64_t height = view.axes[kDown].input.length, width = view.axes[kAcross].input.length;
  const int64_t fewer_rows = height - view.axes[kDown].resized, fewer_columns = width - view.axes[kAcross].resized;
  if (filter > Filter::kMagic2021 || fewer_rows <= 0) return kAcross;
  if (view.manner == Manner::kPillow12) return height > 100 * width ? kDown : kAcross;
  // Pillow 13 starts with the pass that leaves the other less to do, by this measure.
  return view.manner == Manner::kPillow13 && fewer_rows > 2 * fewer_columns ? kDown : kAcross;
}

// The most with which the axis's largest weight fits 16 bits.
int32_t bits_in_torch(const Axis& axis, Filter filter) {
  const AxisFilter axis_filter(axis, filter);
  std::vector<float> weights(axis_filter.max_taps());
  float largest = 0;
  for (int32_t index = 0; index < axis.resized; ++index) {
    const Taps taps = axis_filter.taps(index);
    axis_filter.weigh<float>(index, taps, weights.data(), 1);
    for (int32_t i = 0; i < taps.count; ++i) largest = greater(largest, weights[i]);
  }
  int32_t bits = 0;
  while (bits < kWeightBits && int32_t(0.5 + double(largest) * (2 << bits)) < 1 << 15) ++bits;
  return bits;
}

}  // namespace

std::vector<ImageJob> plan_images(const Plan& plan, const View* views, const Images& source, const Images& output,
                                  bool source_is_aligned) {
  std::vector<ImageJob> images(source.placements.size());
  for (size_t i = 0; i < images.size(); ++i) {
    const View& view = views[i];
    ImageJob& image = images[i];
    const Placement& from = source.placements[i];
    const Rect read = footprint(view, plan.filter, plan.padding);
    const Rect written{0, 0, view.axes[kDown].output.length, view.axes[kAcross].output.length};
    if (!is_inside(from, read, plan.channels, source.extent) ||
        !is_inside(output.placements[i], written, plan.channels, output.extent)) {
      refuse_image(i, "lies outside its buffer");
    }
    image.source = from;
    image.output = output.placements[i];
    for (int axis : {kDown, kAcross}) {
      const Window& input = view.axes[axis].input;
      image.axes[axis].axis = view.axes[axis];
      if (view.manner == Manner::kTorch && !plan.floating) {
        image.axes[axis].axis.weight_bits = bits_in_torch(view.axes[axis], plan.filter);
      }
      image.source.offset += input.start * from.strides[axis];
      image.source.strides[axis] *= input.step;
    }
    image.first_axis = first_axis(view, plan.filter);
    image.packed = source_is_aligned && !plan.floating && plan.channels > 1 && from.channel_stride == 1 &&
                   (from.offset | from.strides[kDown] | from.strides[kAcross]) % kPackedBytes == 0 &&
                   is_inside(from, read, kPackedBytes, source.extent);
  }
  return images;
}

void plan_tasks(Plan& plan, std::vector<ImageJob>& images, const uint32_t* levels, Buffer& lists) {
  constexpr int64_t kAlignment = 16;
  thread_local TaskList tap_tasks, tile_tasks;
  tap_tasks.clear();
  tile_tasks.clear();
  const auto has_first_size = [&](const ImageJob& image) {
    return length_of(image, kDown) == length_of(images[0], kDown) &&
           length_of(image, kAcross) == length_of(images[0], kAcross);
  };
  const bool one_size = std::all_of(images.begin(), images.end(), has_first_size);
  plan.tiles_across = one_size ? ceil_div(length_of(images[0], kAcross), kTileSide) : 0;
  plan.tiles_down = one_size ? ceil_div(length_of(images[0], kDown), kTileSide) : 0;
  int64_t bytes = 0;
  for (uint32_t number = 0; number < images.size(); ++number) {
    ImageJob& image = images[number];
    for (uint32_t axis : {kDown, kAcross}) {
      AxisJob& job = image.axes[axis];
      const int64_t length = job.axis.output.length, taps = AxisFilter(job.axis, plan.filter).max_taps();
      if (length * taps > INT32_MAX) refuse_image(number, "is too large to resample");
      job.taps = {bytes};
      job.weights = {bytes + length * int64_t(sizeof(Taps))};
      bytes = round_up(job.weights.bytes + length * taps * int64_t(sizeof(uint32_t)), kAlignment);
      job.max_taps = int32_t(taps);
      tap_tasks.add({number, axis, 0}, length, kTapsPerBlock);
    }
    if (plan.tiles_across != 0) continue;
    const uint32_t height = length_of(image, kDown), width = length_of(image, kAcross);
    for (uint32_t y = 0; y < height; y += kTileSide) tile_tasks.add({number, y, 0}, width, kTileSide);
  }
  lists.reset();
  plan.images = lists.append_list(images, bytes);
  plan.tap_tasks = tap_tasks.write(lists, bytes);
  plan.tile_tasks = tile_tasks.write(lists, bytes);
  if (one_size) plan.tile_tasks.count = int64_t(images.size()) * plan.tiles_down * plan.tiles_across;
  plan.levels = {bytes + lists.append(levels, plan.floating ? 0 : plan.channels * kLevels).bytes};
  plan.lists = {{bytes}, int64_t(lists.size())};
}

}  // namespace torch_rocal::resample
