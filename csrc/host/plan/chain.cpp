#include "host/plan/chain.h"

#include <algorithm>

#include "host/errors.h"

namespace torch_rocal::plan {
namespace {

using augment::Call;

bool lies_within(const Box& box, Size size) {
  return box.top >= 0 && box.left >= 0 && box.top + box.height <= size.height && box.left + box.width <= size.width;
}

Call warp_step(const Warp& warp, const Sampling& sampling) {
  static const augment::Operation* const kKinds[] = {
      augment::operation_named("project"), augment::operation_named("displace"), augment::operation_named("fisheye"),
      augment::operation_named("lens")};
  const auto [red, green, blue] = sampling.fill;
  Call call{kKinds[warp.kind], {double(sampling.interpolation), double(sampling.fades), red, green, blue, 0}};
  std::copy(std::begin(warp.map), std::end(warp.map), std::end(call.arguments) - std::size(warp.map));
  return call;
}

}  // namespace

void Chain::move(const Move& move, const Sampling& sampling) {
  const Size size{move.box.height, move.box.width};
  check_size(sample_, size.height, size.width);
  if (move.kind == Move::kWarp) {
    reshape(size);
    return add(warp_step(move.warp, sampling), move.warp.field);
  }
  const bool pads = move.kind == Move::kPad && !lies_within(move.box, format_.size);
  if (cutting_ && (pads || move.kind == Move::kResize)) {
    if (cutting_->padding || !cutting_->steps.empty() || (cutting_->filter && !pads)) close();
  }
  Pass& pass = cutting();
  if (move.kind == Move::kFlip) {
    resample::flip(*pass.view, move.axis);
  } else if (move.kind == Move::kResize) {
    resample::resize(sample_, *pass.view, size.height, size.width);
    pass.filter = sampling.filter, pass.view->manner = sampling.manner;
    for (int axis = 0; sampling.part && axis < 2; ++axis) {
      resample::focus(*pass.view, axis, (*sampling.part)[axis], (*sampling.part)[axis + 2]);
    }
  } else if (pads) {
    resample::extend(sample_, *pass.view, move.box);
    pass.padding = move.padding, pass.fill = sampling.fill;
  } else {
    resample::crop(sample_, *pass.view, move.box);
  }
  pass.to.size = format_.size = size;
}

void Chain::add(const Call& step, ImageId other, int32_t shift) {
  Pass* pass;
  if (step.operation->is_by_level && !program_is_open_ && (cutting_ ? cutting_->from : format_).type == Type::kUint8) {
    pass = &cutting();
  } else {
    if (program_is_open_ && other != kNoImage && passes_.back().other != kNoImage && passes_.back().other != other) {
      close();
    }
    pass = &program(false);
    if (other != kNoImage) pass->other = other, pass->shift = shift;
  }
  pass->steps.push_back(step);
  format_.type = step.operation->type.value_or(format_.type);
  if (step.operation->sets_channels) format_.channels = step.arguments[0] == 1 ? 1 : augment::kChannels;
  pass->to = format_;
}

void Chain::reshape(Size size) {
  if (size != format_.size) program(true);  // Only its first step may change the size.
  format_.size = size;
}

void Chain::compress(int32_t quality) {
  require(format_.type == Type::kUint8, "only uint8 images can be compressed");
  close();
  append(begin(Pass::kCompress)).quality = quality;
}

ImageId Chain::make_field(const std::vector<Call> (&channels)[2]) {
  const ImageId image = keep(), field = next_++;
  for (int channel : {0, 1}) {
    Pass& pass = passes_.emplace_back(begin(Pass::kProgram));
    pass.source = kNoImage, pass.result = field, pass.channel = channel, pass.steps = channels[channel];
    pass.from = {format_.size, 1, Type::kFloat32}, pass.to = {format_.size, 2, Type::kFloat32};
  }
  current_ = image;
  return field;
}

ImageId Chain::keep() {
  close();
  return current_;
}

void Chain::go_back(ImageId image) {
  close();
  const auto maker = std::find_if(passes_.begin(), passes_.end(), [&](auto& pass) { return pass.result == image; });
  require(image == kSource || maker != passes_.end(), "there is no such image to go back to");
  format_ = image == kSource ? source_ : maker->to;
  current_ = image;
}

void Chain::finish() {
  if (passes_.empty() || passes_.back().result != current_) cutting();
  close();
}

Rect Chain::footprint() const {
  const Rect whole{0, 0, int32_t(source_.size.height), int32_t(source_.size.width)};
  const Pass* reader = nullptr;
  for (const Pass& pass : passes_) {
    if (pass.other == kSource || (pass.source == kSource && (reader != nullptr || !pass.view))) return whole;
    if (pass.source == kSource) reader = &pass;
  }
  if (reader == nullptr) return whole;
  return resample::footprint(*reader->view, reader->filter.value_or(resample::Filter::kNearest),
                             reader->padding.value_or(resample::Padding::kConstant));
}

int64_t Chain::working_bytes() const {
  int64_t bytes = 0;
  for (const Pass& pass : passes_) {
    if (pass.result != current_) bytes += pass.to.bytes() / pass.to.channels * (pass.to.channels + 1);
    if (pass.kind == Pass::kCompress) bytes += pass.to.bytes();
    const auto stages = std::count_if(pass.steps.begin() + !pass.steps.empty(), pass.steps.end(),
                                      [](const Call& step) { return step.operation->reads_around; });
    bytes += lesser<int64_t>(stages, 2) * greater(pass.to.bytes(), Format{pass.to.size, 3, pass.from.type}.bytes());
  }
  return bytes;
}

Pass Chain::begin(Pass::Kind kind) const { return {kind, current_, kNoImage, format_, format_}; }

Pass& Chain::append(Pass pass) {
  pass.source = current_;
  pass.result = current_ = next_++;
  return passes_.emplace_back(std::move(pass));
}

Pass& Chain::cutting() {
  if (cutting_) return *cutting_;
  program_is_open_ = false;
  cutting_ = begin(Pass::kResample);
  cutting_->view = resample::whole_view(sample_, format_.size.height, format_.size.width);
  return *cutting_;
}

// It takes over the resampler's table, so that the image between them stays 8-bit, and any mere crops and flips.
Pass& Chain::program(bool is_fresh) {
  if (program_is_open_ && !is_fresh) return passes_.back();
  Pass pass = begin(Pass::kProgram);
  if (cutting_ && !is_fresh) {
    pass.steps.swap(cutting_->steps);
    pass.from.type = cutting_->to.type = cutting_->from.type;
  }
  if (cutting_ && cutting_->only_cuts() && cutting_->steps.empty()) {
    pass.from = cutting_->from, pass.view = cutting_->view;
    cutting_.reset();
  }
  close();
  program_is_open_ = true;
  return append(std::move(pass));
}

void Chain::close() {
  program_is_open_ = false;
  if (!cutting_) return;
  Pass pass = std::move(*cutting_);
  cutting_.reset();
  const Type type = pass.from.type;
  // A program is faster than the resampler, but for 8-bit images on the CPU, where that looks values up.
  if (pass.only_cuts() && !(on_cpu_ && type == Type::kUint8)) pass.kind = Pass::kProgram;
  if (pass.kind == Pass::kProgram || type == Type::kUint8 || type == Type::kFloat32)
    return void(append(std::move(pass)));

  const auto cast = [&](Format format, Type to) {  // The resampler takes no type of 16 bits.
    Pass& casting = append({Pass::kProgram, kNoImage, kNoImage, format, {format.size, format.channels, to}});
    casting.steps.push_back({augment::cast_to(to), {1}});
  };
  cast(pass.from, Type::kFloat32);
  pass.from.type = pass.to.type = Type::kFloat32;
  cast(append(std::move(pass)).to, type);
}

}  // namespace torch_rocal::plan
