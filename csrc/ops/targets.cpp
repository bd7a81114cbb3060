#include "ops/targets.h"

#include <utility>

#include "host/plan/segmentation.h"
#include "host/pool.h"

namespace torch_rocal::plan {
namespace {

constexpr int64_t kLeftOut = -1;

// `_plan/targets.py` reads these. Offsets are in bytes.
struct Outcome {
  int64_t offset, rows;
  int64_t height, width;
  Number number;
  BoxFormat format;
  int64_t clamping, is_mirrored;
  int64_t first_flag;
  int64_t estimates;  // Where the values have a flag for each area that is an estimate, or `kLeftOut` if none is.
};

// Nearest-neighbour steps only move values. So each byte of a value travels by itself, and every type stays exact.
struct Mask {
  const Targets* sample;
  const Target* target;
  int64_t number, offset;
  std::vector<Chain> bytes;  // Just one, if all values fit that.

  int64_t pixels() const { return target->stored.height * target->stored.width; }
  bool is_file() const { return target->stored.storage == Storage::kFile; }
  engine::Cutout cutout() const { return {target->stored.file(), bytes[0].footprint()}; }
};

struct Plane {
  const Mask* mask;
  int64_t index, offset;  // Among the stored planes, and in the output.
  int64_t staged = 0;     // In the buffer that its part is gathered in.
};

bool fits_a_byte(const Mask& mask) {
  const Stored& stored = mask.target->stored;
  if (stored.value_bytes == 1 || stored.storage != Storage::kHost || is_floating(stored.number)) return false;
  for (const MaskMove& move : mask.sample->mask_moves) {
    if (move.fill < 0 || move.fill > UINT8_MAX) return false;
  }
  return with_number(stored.number, [&](auto all) {
    if constexpr (std::is_integral_v<decltype(all)>) {
      const auto* values = reinterpret_cast<const decltype(all)*>(stored.address);
      const int64_t count = int64_t(mask.target->alive.size()) * stored.row_values * mask.pixels();
      for (int64_t i = 0; i < count; ++i) all |= values[i];
      return uint64_t(all) <= UINT8_MAX;
    }
    return false;
  });
}

void plan_mask(Mask& mask, bool on_cpu) {
  const Stored& stored = mask.target->stored;
  const int64_t bytes = fits_a_byte(mask) ? 1 : stored.value_bytes;
  for (int64_t byte = 0; byte < bytes; ++byte) {
    Chain& chain = mask.bytes.emplace_back(mask.number, Format{{stored.height, stored.width}, 1, Type::kUint8}, on_cpu);
    for (const MaskMove& move : mask.sample->mask_moves) {
      if (mask.is_file() && bytes == 1 && move.fill > UINT8_MAX) {
        refuse_image(mask.number,
                     "has a mask of 8 bits, which cannot be filled with " + std::to_string(int(move.fill)));
      }
      uint8_t fill[sizeof(double)];
      write_number(stored.number, move.fill, fill);
      chain.move(move.move, {move.filter, 0, true, {double(fill[byte]), double(fill[byte]), double(fill[byte])}});
    }
    chain.finish();
  }
}

void gather(const Plane& plane, uint8_t* to) {
  const Stored& stored = plane.mask->target->stored;
  const int64_t pixels = plane.mask->pixels(), step = stored.value_bytes;
  if (stored.storage == Storage::kSegmentations) {
    const int64_t* starts = reinterpret_cast<const int64_t*>(stored.address) + 2 * plane.index;
    return draw_segmentation({stored.extra + starts[0], size_t(starts[1] - starts[0])}, {stored.height, stored.width},
                             to);
  }
  const uint8_t* from = stored.address + plane.index * pixels * step;
  if (int64_t(plane.mask->bytes.size()) == step) return void(std::memcpy(to, from, pixels * step));
  for (int64_t i = 0; i < pixels; ++i) to[i] = from[i * step];
}

// Planes that are on the device already are read where they lie, as are those of files, which `decoded` has. The others
// are gathered in `host`, which all parts share: malloc would keep the memory of each part without reusing it.
void move_planes(const Backend& backend, Plane* first, Plane* end, const Given& given, std::optional<Tensor>& host,
                 const Pixels* decoded, const Tensor& output) {
  const auto is_there = [](const Plane& plane) {
    return plane.mask->target->stored.storage == Storage::kDevice || plane.mask->is_file();
  };
  int64_t staged = 0;
  for (Plane* plane = first; plane != end; ++plane) {
    plane->staged = staged;
    if (!is_there(*plane)) staged += round_up(plane->mask->pixels() * int64_t(plane->mask->bytes.size()), 16);
  }
  if (host && host->numel() < staged) host.reset();
  if (!host) host = backend.host_bytes(staged);
  Tensor buffer = torch::stable::narrow(*host, 0, 0, staged);
  uint8_t* gathered = bytes_of(buffer);
  parallel_for(end - first, [&](int64_t i) {
    if (!is_there(first[i])) gather(first[i], gathered + first[i].staged);
  });
  if (!backend.on_cpu() && staged != 0) {
    const Tensor pinned = std::exchange(buffer, backend.bytes(staged));
    backend.upload(buffer, 0, pinned);
  }
  uint8_t *const from = bytes_of(buffer), *const to = bytes_of(output);
  const int64_t output_bytes = output.numel();
  std::vector<Item> items;
  for (const Plane* plane = first; plane != end; ++plane) {
    const Stored& stored = plane->mask->target->stored;
    const auto lanes = int64_t(plane->mask->bytes.size());
    for (int64_t byte = 0; byte < lanes; ++byte) {
      const Chain& chain = plane->mask->bytes[byte];
      Pixels source{from, staged, {plane->staged + byte, {stored.width * lanes, lanes}, 0}, chain.source(), false};
      if (stored.storage == Storage::kSegmentations) source.placement = {plane->staged, {1, stored.height}, 0};
      if (plane->mask->is_file()) {
        source = decoded->channel(byte);
      } else if (is_there(*plane)) {
        source.buffer = const_cast<uint8_t*>(stored.address);
        source.placement.offset = plane->index * plane->mask->pixels() * lanes + byte;
        source.extent = int64_t(plane->mask->target->alive.size()) * stored.row_values * plane->mask->pixels() * lanes;
      }
      const int64_t step = stored.value_bytes;
      const Placement placement{plane->offset + byte, {chain.format().size.width * step, step}, 0};
      items.push_back({&chain, source, {to, output_bytes, placement, chain.format(), false}, 0});
    }
    decoded += plane->mask->is_file();
  }
  run_chains(backend, items, given);
}

void move_masks(const Backend& backend, std::vector<Mask>& masks, const Given& given, int64_t budget,
                engine::Source* files, Tensor& output) {
  parallel_for(masks.size(), [&](int64_t i) { plan_mask(masks[i], backend.on_cpu()); });
  std::vector<Plane> planes;
  bool leaves_gaps = false;
  for (const Mask& mask : masks) {
    const Target& target = *mask.target;
    const int64_t bytes = mask.bytes[0].format().bytes() * target.stored.value_bytes;
    leaves_gaps |= int64_t(mask.bytes.size()) != target.stored.value_bytes;
    int64_t offset = mask.offset;
    for (int64_t index = 0; index < int64_t(target.alive.size()) * target.stored.row_values; ++index) {
      if (target.alive[index / target.stored.row_values])
        planes.push_back({&mask, index, std::exchange(offset, offset + bytes)});
    }
  }
  if (leaves_gaps) torch::stable::zero_(output);
  const auto cost = [&](const Plane& plane) {
    const Mask& mask = *plane.mask;
    const auto lanes = int64_t(mask.bytes.size());
    return lanes * mask.bytes[0].working_bytes() +
           (mask.is_file() ? files->measure({mask.cutout()}).bytes : lanes * mask.pixels());
  };
  std::optional<Tensor> host;
  for (size_t first = 0, end; first < planes.size(); first = end) {
    int64_t taken = cost(planes[first]);
    for (end = first + 1; end < planes.size() && (taken += cost(planes[end])) <= budget;) ++end;
    if (first != 0) backend.wait();  // So that the last part's pinned memory is free again.
    std::vector<engine::Cutout> cutouts;
    for (size_t i = first; i < end; ++i) {
      if (planes[i].mask->is_file()) cutouts.push_back(planes[i].mask->cutout());
    }
    const auto decoded = cutouts.empty() ? std::vector<Pixels>() : files->fetch(files->measure(cutouts), budget);
    move_planes(backend, &planes[first], planes.data() + end, given, host, decoded.data(), output);
  }
}

}  // namespace

std::vector<Tensor> write_targets(const Backend& backend, const std::vector<Targets>& samples, const Given& given,
                                  Wanted wanted, int64_t budget, engine::Source* files) {
  const bool delivers = wanted == Wanted::kAllOnDevice;
  std::vector<Outcome> outcomes;
  std::vector<uint8_t> alive;
  std::vector<Mask> masks;
  Buffer values;
  int64_t mask_bytes = 0;
  for (const Targets& sample : samples) {
    for (const Target& target : sample.all) {
      const bool is_mask = target.stored.kind == Kind::kMask;
      const int64_t rows = target.count();
      outcomes.push_back({kLeftOut, rows, sample.size.height, sample.size.width, target.number, target.format,
                          target.clamping, target.is_mirrored, int64_t(alive.size()), kLeftOut});
      Outcome& outcome = outcomes.back();
      alive.insert(alive.end(), target.alive.begin(), target.alive.end());
      if (wanted == Wanted::kChanged && !target.is_changed && !(is_mask && !sample.mask_moves.empty())) continue;
      if (is_mask) {
        masks.push_back({&sample, &target, &sample - samples.data(), outcome.offset = mask_bytes, {}});
        mask_bytes += round_up(rows * target.row_bytes() * sample.size.height * sample.size.width, 16);
        continue;
      }
      outcome.offset = values.add<uint8_t>(rows * target.row_bytes()).bytes;
      target.write(values.data() + outcome.offset);
      std::vector<uint8_t> estimates;
      for (size_t row = 0; row < target.is_estimate.size(); ++row) {
        if (target.alive[row]) estimates.push_back(target.is_estimate[row]);
      }
      if (std::count(estimates.begin(), estimates.end(), true) == 0) continue;
      outcome.estimates = values.append(estimates.data(), estimates.size()).bytes;
    }
  }
  values.add<uint8_t>(0);  // A view of any type must divide the length.

  const Backend host(kCpu);
  const PerImage<Outcome> table(int64_t(outcomes.size()));
  std::copy(outcomes.begin(), outcomes.end(), table.data());
  const Tensor flags = host.bytes(int64_t(alive.size()));
  std::copy(alive.begin(), alive.end(), bytes_of(flags));
  Tensor numbers = (delivers ? backend : host).bytes(int64_t(values.size())), planes = backend.bytes(mask_bytes);
  if (values.size() != 0) (delivers ? backend : host).upload(numbers, 0, values);
  move_masks(backend, masks, given, budget, files, planes);
  return {table.tensor(), flags, numbers, planes};
}

}  // namespace torch_rocal::plan
