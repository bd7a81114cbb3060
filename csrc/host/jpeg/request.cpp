#include "host/jpeg/request.h"

#include <utility>

#include "host/errors.h"

namespace torch_rocal::jpeg {
namespace {

constexpr int64_t kImageAlignment = 128;

// How the stored image is turned to be shown: mirrored along its own axes, then transposed.
struct Turn {
  bool mirror_down, mirror_across;

  static Turn of(const Frame& frame) {
    constexpr Turn kByOrientation[] = {{false, false}, {false, true}, {true, true}, {true, false},
                                       {false, false}, {true, false}, {true, true}, {false, true}};
    return kByOrientation[frame.orientation - 1];
  }
};

Rect as_stored(const Frame& frame, Rect shown) {
  Rect rect = frame.transposed() ? Rect{shown.left, shown.top, shown.width, shown.height} : shown;
  if (Turn::of(frame).mirror_down) rect.top = frame.height - rect.bottom();
  if (Turn::of(frame).mirror_across) rect.left = frame.width - rect.right();
  return rect;
}

// The first block and the count of blocks, along one axis of a component, under the pixels in [begin, end).
std::pair<int32_t, int32_t> blocks_under(int32_t begin, int32_t end, int32_t stretch, bool smooth, int32_t length) {
  const int32_t margin = smooth && stretch == 2;
  const int32_t first = greater(begin / stretch - margin, 0) / kBlockSide;
  return {first, lesser((end - 1) / stretch + margin, length - 1) / kBlockSide - first + 1};
}

}  // namespace

Request::Request(const uint8_t* records, int64_t offset, uint32_t sample, Rect wanted, Mode mode, int64_t pixels)
    : record(records + offset), record_offset(offset), frame(frame_of(record)), mode_(mode) {
  const int32_t height = frame.transposed() ? frame.width : frame.height;
  const int32_t width = frame.transposed() ? frame.height : frame.width;
  if (wanted.top < 0 || wanted.left < 0 || wanted.height < 1 || wanted.width < 1 ||
      wanted.height > height - wanted.top || wanted.width > width - wanted.left) {
    refuse_image(sample, "does not contain the region to decode");
  }
  Rect& region = image.region = as_stored(frame, wanted);
  const int32_t right = round_up(region.right(), kQuad);
  region.left -= region.left % kQuad;
  region.width = right - region.left;

  for (int c = 0; c < frame.component_count; ++c) {
    const Component& component = image.planes[c].component = frame.components[c];
    const bool smooth = component.upsampling != Upsampling::kRepeat;
    const auto [top, down] =
        blocks_under(region.top, region.bottom(), component.stretch_down, smooth, component.height);
    const auto [left, across] = blocks_under(region.left, right, component.stretch_across, smooth, component.width);
    image.planes[c].blocks = {top, left, down, across};
  }
  image.pixels = {pixels};
  image.scan_count = uint32_t(frame.scans.count);
  image.sample = sample;
  image.component_count = frame.component_count;
  image.color_space = frame.color_space;
  image.progressive = frame.progressive;
  pixel_bytes = round_up(int64_t{region.height} * region.width * jpeg::pixel_bytes(mode), kImageAlignment);
}

void Request::write_layout(int64_t* row) const {
  const Rect& region = image.region;
  const Turn turn = Turn::of(frame);
  const int64_t y = turn.mirror_down ? frame.height - 1 : 0, x = turn.mirror_across ? frame.width - 1 : 0;
  const int down = frame.transposed(), across = !frame.transposed();
  row[0] = image.pixels.bytes / jpeg::pixel_bytes(mode_) + (y - region.top) * region.width + x - region.left;
  row[1 + down] = frame.height;
  row[1 + across] = frame.width;
  row[3 + down] = turn.mirror_down ? -region.width : region.width;
  row[3 + across] = turn.mirror_across ? -1 : 1;
}

uint32_t Request::mcu_limit(const Scan& scan) const {
  uint32_t limit = 0;
  for (int c = 0; c < frame.component_count; ++c) {
    const McuPart part = scan.parts[c];
    if (part.blocks() == 0) continue;
    const Rect& blocks = image.planes[c].blocks;
    limit =
        greater(limit, (blocks.bottom() - 1) / part.down * scan.mcus_across + (blocks.right() - 1) / part.across + 1);
  }
  return limit;
}

}  // namespace torch_rocal::jpeg
