#include "ops/column.h"

namespace torch_rocal::plan {
namespace {

// Only those that are on the host can be read, which is for the ops to know.
void find_fields(const Given& given, int64_t sample, std::vector<Field>& fields) {
  fields.clear();
  for (const Operand& operand : given.operands) {
    const bool fits = operand.type == Type::kFloat32 && operand.channels == 2 &&
                      int64_t(operand.images.sizes.size()) == given.samples;
    fields.push_back(fits ? Field{reinterpret_cast<const float*>(operand.buffer), operand.images.placements[sample]}
                          : Field{});
  }
}

}  // namespace

Column::Column(const Ops& ops, const Samples& samples, TargetTable table, const Given& given, bool on_cpu)
    : planes_(samples.channels == augment::kChannels ? 1 : samples.channels) {
  const auto count = int64_t(samples.sizes.size());
  const Stored* const end = table.rows + table.count;
  chains_.reserve(count * planes_);
  targets_.reserve(table.rows == nullptr ? 0 : count);
  std::vector<Field> fields;
  std::optional<Replayer> replayer;
  if (samples.recipes != nullptr) replayer.emplace(*samples.recipes);
  for (int64_t i = 0; i < count; ++i) {
    check_size(i, samples.sizes[i].height, samples.sizes[i].width);
    find_fields(given, i, fields);
    const int64_t owner = samples.owners == nullptr ? i : samples.owners[i];
    const Stored* first = std::partition_point(table.rows, end, [&](auto& row) { return row.owner < owner; });
    const Stored* last = std::partition_point(first, end, [&](auto& row) { return row.owner == owner; });
    for (int32_t plane = 0; plane < planes_; ++plane) {
      Chain& chain =
          chains_.emplace_back(i, Format{samples.sizes[i], samples.channels / planes_, samples.type}, on_cpu);
      if (replayer) replayer->run(owner, chain);
      Targets targets(i, first, last);  // Each plane has its own, since draws may depend on them.
      const std::span<const double> report =
          ops.run({chain, plane, samples.keys + i * samples.key_count, samples.key_count,
                   table.rows == nullptr ? nullptr : &targets, fields.data(), int64_t(fields.size())});
      is_idle_ &= chain.is_idle();
      chain.finish();
      if (plane != 0) continue;
      report_.insert(report_.end(), report.begin(), report.end());
      if (table.rows != nullptr) targets_.push_back(std::move(targets));
    }
  }
}

Format Column::format(int64_t sample) const {
  Format format = chains_[sample * planes_].format();
  format.channels *= planes_;
  return format;
}

void Column::add_items(int64_t sample, int32_t frame, const Pixels& source, const Pixels& output,
                       std::vector<Item>& items) const {
  const Chain* chains = &chains_[sample * planes_];
  if (source.format.size != chains->source().size) refuse_image(sample, "has frames of different sizes");
  require(output.format.channels == format(sample).channels, "the output does not have the channels that the ops give");
  if (planes_ == 1) return items.push_back({chains, source, output, frame});
  for (int32_t plane = 0; plane < planes_; ++plane) {
    items.push_back({chains + plane, source.channel(plane), output.channel(plane), frame});
  }
}

}  // namespace torch_rocal::plan
