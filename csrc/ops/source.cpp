#include "ops/source.h"

namespace torch_rocal::engine {

constexpr int64_t kBlockAlignment = 256;

Tensor& Block::take(const Backend& backend, int64_t needed, int64_t budget) {
  if (!memory || memory->numel() < needed || memory->numel() > greater(needed, budget) + kBlockAlignment) {
    const int64_t usual = *usual_bytes;
    *usual_bytes = lesser(needed <= usual ? usual : needed + needed / 3, budget);
    memory.reset();
    memory = backend.bytes(greater(needed, usual_bytes->load()));
  }
  return *memory;
}

Source::Part Source::measure(std::vector<Cutout> cutouts) const {
  const Form& form = encoded_.form;
  Part part{std::move(cutouts), {encoded_.staging == nullptr ? nullptr : encoded_.staging->records(), form}, 0, 0};
  for (const auto& [number, region] : part.cutouts) {
    if (image(number).has_record()) {
      part.decoding.add(image(number), uint32_t(number), region);
    } else {
      part.bytes +=
          image(number).cost + int64_t{region.height} * region.width * (form.channels + 1) * form.sample_bytes;
    }
  }
  part.bytes += part.decoding_bytes = part.decoding.measure(backend_);
  return part;
}

std::vector<plan::Pixels> Source::fetch(const Part& part, int64_t budget) {
  const Form& form = encoded_.form;
  std::vector<int64_t> missing;
  std::vector<Rect> regions;
  for (const auto& [number, region] : part.cutouts) {
    if (!image(number).has_record()) missing.push_back(number), regions.push_back(region);
  }
  plan::Operand loaded{};
  if (!missing.empty()) {
    if (std::exchange(has_loaded_, true)) backend_.wait();  // So that the last part's pinned memory is free again.
    release();
    loaded_ = load_(missing, regions);
    loaded = plan::operand_of(loaded_.at(0), loaded_.size() > 1 ? std::optional(loaded_[1]) : std::nullopt);
    require(loaded.images.sizes.size() == missing.size() && loaded.channels == form.channels &&
                loaded.type == encoded_.type,
            "a codec gave other images than it was asked for");
  }
  const int64_t bytes = part.decoding.pixel_bytes(), step = form.lanes();
  plan::Pixels decoded{nullptr, bytes / form.sample_bytes, {}, {{}, form.channels, encoded_.type}, true};
  if (bytes != 0) {
    const int64_t start = round_up(part.decoding_bytes - bytes, kBlockAlignment);
    Tensor& memory = block_.take(backend_, start + bytes, budget);
    decoded.buffer = bytes_of(memory) + start;
    part.decoding.run(backend_, memory, decoded.buffer, flags());
  }
  std::vector<plan::Pixels> found;
  found.reserve(part.cutouts.size());
  int64_t ours = 0, theirs = 0;
  for (const Cutout& cutout : part.cutouts) {
    if (!image(cutout.image).has_record()) {
      found.push_back(plan::Pixels::of(loaded, theirs++));
      continue;
    }
    const Layout layout = part.decoding.layout(ours++);
    decoded.placement = {layout.offset * step, {layout.strides[0] * step, layout.strides[1] * step}, 1};
    decoded.format.size = {layout.height, layout.width};
    found.push_back(decoded);
  }
  return found;
}

std::vector<Tensor> Source::fetch_for_good(const Part& part) {
  const int64_t bytes = part.decoding.pixel_bytes();
  Tensor workspace = backend_.bytes(part.decoding_bytes - bytes);
  const Tensor pixels =
      backend_.empty({bytes / encoded_.form.pixel_bytes(), encoded_.form.lanes()}, plan::scalar_type_of(encoded_.type));
  part.decoding.run(backend_, workspace, bytes_of(pixels), flags());
  const PerImage<Layout> layout(part.cutouts.size());
  for (int64_t i = 0; i < layout.size(); ++i) layout[i] = part.decoding.layout(i);
  return {pixels, layout.tensor()};
}

void Source::copy_flags() {
  if (!flags_ || backend_.on_cpu()) return;
  device_flags_ = std::exchange(flags_, backend_.host_bytes(flags_->numel()));
  backend_.kernels()->copy(bytes_of(*flags_), bytes_of(*device_flags_), flags_->numel(), backend_.stream());
}

bool Source::leave_damage_to_pillow() {
  if (!flags_) return false;
  const auto* flag = reinterpret_cast<const int32_t*>(bytes_of(*flags_));
  bool found = false;
  for (Sample& sample : *encoded_.staging) {
    if (*flag++ != 0) sample.decline("damaged data"), found = true;
  }
  return found;
}

int32_t* Source::flags() {
  const int64_t count = encoded_.staging->end() - encoded_.staging->begin();
  if (!flags_) torch::stable::zero_(flags_.emplace(backend_.bytes(count * sizeof(int32_t))));
  return reinterpret_cast<int32_t*>(bytes_of(*flags_));
}

}  // namespace torch_rocal::engine
