#include "host/png/planner.h"

#include <utility>

#include "host/errors.h"

namespace torch_rocal::png {
namespace {

constexpr int64_t kScratchAlignment = 128, kPixelAlignment = 128;

}  // namespace

int64_t Planner::add(int64_t record, uint32_t sample, Rect region, int64_t pixels) {
  ImageJob image{frame_of(records_ + record), region, {}, {}, {}, {pixels}, sample};
  if (region.top < 0 || region.left < 0 || region.height < 1 || region.width < 1 ||
      region.height > image.frame.height - region.top || region.width > image.frame.width - region.left) {
    refuse_image(sample, "does not contain the region to decode");
  }
  const int64_t start = scratch_bytes_, area = int64_t{region.height} * region.width;
  const auto reserve = [&](int64_t bytes) {
    return Offset<uint8_t>{std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, kScratchAlignment))};
  };
  image.rows = reserve(image.inflated_bytes() + kRowSlack + sizeof(uint32_t));
  image.plane = reserve(int64_t{region.height} * image.plane_pitch());
  image.carry = reserve(image.end_chunk() * kChunkBytes);
  images_.emplace_back(record, image);

  const int64_t lists = sizeof(ImageJob) + ceil_div(area, kTilePixels) * sizeof(Task);
  bound_ += round_up(image.frame.record_bytes + scratch_bytes_ - start + lists, kScratchAlignment);
  bound_ += 2 * kScratchAlignment;
  return round_up(area, kPixelAlignment) * form_.pixel_bytes();
}

Plan Planner::finish(Uploads& uploads, Buffer& lists) const {
  auto by_record = images_;
  std::sort(by_record.begin(), by_record.end(), [](auto& a, auto& b) { return a.first < b.first; });
  std::vector<ImageJob> images;
  uploads.clear();
  for (auto& [record, image] : by_record) {
    const int64_t place = uploads.add(record, image.frame.record_bytes);
    image.frame.palette.bytes += place, image.frame.stream.bytes += place;
    images.push_back(image);
  }
  // Thread blocks start in order, and a batch lasts as long as its slowest.
  std::sort(images.begin(), images.end(), [](auto& a, auto& b) { return a.frame.stream_bytes > b.frame.stream_bytes; });

  const int64_t scratch = round_up(uploads.bytes(), kScratchAlignment), start = scratch + scratch_bytes_;
  TaskList tiles;
  for (ImageJob& image : images) {
    image.rows.bytes += scratch, image.plane.bytes += scratch, image.carry.bytes += scratch;
    tiles.add({uint32_t(&image - images.data()), 0, 0}, image.region.height * image.region.width, kTilePixels);
  }
  lists.reset();
  Plan plan{lists.append_list(images, start), tiles.write(lists, start), {}, form_};
  plan.lists = {{start}, int64_t(lists.size())};
  return plan;
}

}  // namespace torch_rocal::png
