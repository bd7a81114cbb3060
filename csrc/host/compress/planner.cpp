#include "host/compress/planner.h"

#include "host/errors.h"
#include "host/tasks.h"

namespace torch_rocal::compress {
namespace {

constexpr int kPackedBytes = 4;

Pixels find_pixels(int channels, const Images& images, size_t index, const uint8_t* buffer, bool reading) {
  const Placement& place = images.placements[index];
  const Rect whole{0, 0, int32_t(images.sizes[index].height), int32_t(images.sizes[index].width)};
  if (!is_inside(place, whole, channels, images.extent)) refuse_image(index, "lies outside its buffer");

  const uintptr_t rows = reinterpret_cast<uintptr_t>(buffer + place.offset) | place.strides[kDown];
  const int64_t across = place.strides[kAcross];
  if (across == 1 && (rows | (channels == 1 ? 0 : place.channel_stride)) % kBlockSide == 0)
    return {place, Access::kPlanar};
  if (channels == 3 && place.channel_stride == 1) {
    if (across == 3 && rows % kBlockSide == 0) return {place, Access::kInterleaved};
    if (reading && across == kPackedBytes && rows % kPackedBytes == 0 &&
        is_inside(place, whole, kPackedBytes, images.extent)) {
      return {place, Access::kPacked};
    }
  }
  return {place, Access::kBytes};
}

}  // namespace

std::vector<ImageJob> plan_images(int channels, const int64_t* qualities, const Images& source, const uint8_t* from,
                                  const Images& output, const uint8_t* to) {
  std::vector<ImageJob> images(source.sizes.size());
  for (size_t i = 0; i < images.size(); ++i) {
    const auto [height, width] = source.sizes[i];
    if (source.sizes[i] != output.sizes[i]) refuse_image(i, "does not have the size of its output");
    check_size(i, height, width);
    if (greater(height, width) > kMaxSide) {
      refuse_image(
          i, "has " + size_text(height, width) + " pixels, but a JPEG's sides end at " + std::to_string(kMaxSide));
    }
    if (qualities[i] < kUnchanged || qualities[i] > kMaxQuality) {
      refuse_image(i, "has the quality " + std::to_string(qualities[i]) + ", which must be 1 to 100, or 0 for a copy");
    }
    images[i] = {find_pixels(channels, source, i, from, true),
                 find_pixels(channels, output, i, to, false),
                 {},
                 int32_t(height),
                 int32_t(width),
                 int32_t(qualities[i])};
  }
  return images;
}

Plan plan_tasks(int channels, std::vector<ImageJob>& images, Buffer& lists) {
  thread_local TaskList tile_tasks;
  tile_tasks.clear();
  int64_t bytes = 0;
  for (uint32_t number = 0; number < images.size(); ++number) {
    ImageJob& image = images[number];
    image.planes = {bytes};
    if (image.quality != kUnchanged) bytes += image.plane_start(channels);
    tile_tasks.add({number, 0, 0}, image.mcus(), kTileMcus);
  }
  Plan plan{};
  plan.channels = channels;
  lists.reset();
  plan.images = lists.append_list(images, bytes);
  plan.tile_tasks = tile_tasks.write(lists, bytes);
  plan.base_steps = {bytes + lists.append(kBaseSteps, kStepTables).bytes};
  plan.lists = {{bytes}, int64_t(lists.size())};
  return plan;
}

}  // namespace torch_rocal::compress
