#include "ops/decoding.h"

namespace torch_rocal {
namespace {

jpeg::Mode jpeg_mode_of(Form form) {
  return form.channels == 1 ? jpeg::Mode::kGray : form.mode == Colors::kBgr ? jpeg::Mode::kBgr : jpeg::Mode::kRgb;
}

bool has_form(const Sample& image, Form form) {
  if (image.coding == Coding::kPng) {
    const int32_t channels = png::channels_of(png::ColorType(image.details[0]));
    if (form.mode == Colors::kStored) return channels == 1;
    return channels == form.channels && ceil_div(image.details[1], 8) == form.sample_bytes;
  }
  const auto space = jpeg::ColorSpace(image.details[0]);
  return space < jpeg::ColorSpace::kCmyk && form.channels == (space == jpeg::ColorSpace::kGray ? 1 : 3) &&
         form.sample_bytes == 1;
}

}  // namespace

bool decline_misfits(const Backend& backend, Staging& staging, Form form) {
  bool found = false;
  for (Sample& image : staging) {
    if (!image.has_record()) continue;
    if (image.coding == Coding::kPng && backend.kernels() == nullptr) {
      image.decline("a PNG, on the CPU");
    } else if (!form.converts() && !has_form(image, form)) {
      image.decline("it has other channels or another depth than are wanted");
    }
    found |= !image.has_record();
  }
  return found;
}

Decoding::Decoding(const uint8_t* records, Form form)
    : records_(records), form_(form), jpegs_(records, jpeg_mode_of(form)), pngs_(records, form) {}

void Decoding::add(const Sample& image, uint32_t flag, Rect region) {
  if (image.coding != Coding::kPng) {
    places_.push_back({jpeg_count_++, {}});
    return jpegs_.add(image.record, flag, region);
  }
  const int64_t offset = png_bytes_ / form_.pixel_bytes() - int64_t{region.top} * region.width - region.left;
  places_.push_back({-1, {offset, image.height, image.width, {region.width, 1}}});
  png_bytes_ += pngs_.add(image.record, flag, region, png_bytes_);
}

// The two decoders take the workspace in turn.
int64_t Decoding::measure(const Backend& backend) {
  const int64_t for_jpegs = jpeg_count_ == 0 ? 0 : jpegs_.measure(backend.kernels() == nullptr) - jpegs_.pixel_bytes();
  return pixel_bytes() + greater(for_jpegs, pngs_.workspace_bound());
}

void Decoding::run(const Backend& backend, Tensor& workspace, uint8_t* pixels, int32_t* damaged) const {
  if (jpeg_count_ != 0) jpegs_.run(backend, workspace, pixels, damaged);
  if (pngs_.is_empty()) return;
  thread_local Uploads uploads;
  thread_local Buffer lists;
  const png::Plan plan = pngs_.finish(uploads, lists);
  require(plan.workspace_bytes() <= workspace.numel(), "the workspace is too small");
  backend.upload(workspace, records_, uploads);
  backend.upload(workspace, plan.lists.items.bytes, lists);
  backend.kernels()->decode_png(plan, bytes_of(workspace), pixels + jpegs_.pixel_bytes(), damaged, backend.stream());
}

Layout Decoding::layout(size_t index) const {
  if (places_[index].jpeg >= 0) return jpegs_.layout(places_[index].jpeg);
  Layout layout = places_[index].layout;
  layout.offset += jpegs_.pixel_bytes() / form_.pixel_bytes();
  return layout;
}

}  // namespace torch_rocal
