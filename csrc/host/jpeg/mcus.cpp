#include "host/jpeg/mcus.h"

#include "host/jpeg/bands.h"

namespace torch_rocal::jpeg {
namespace {

TR_INLINE bool read_dc(BitReader& reader, const Slot& slot) {
  const Symbol symbol = slot.dc->codes.lookup(reader.code());
  *slot.prediction += symbol.value(reader.window());
  reader.skip(symbol.bits());
  return symbol.valid();
}

// Each of these reads one block of its kind of scan, and returns false if it is damaged.

TR_INLINE bool read_sequential(Interval& interval, const Slot& slot, uint32_t x, Band) {
  if (!read_dc(interval.reader, slot)) return false;
  Block* block = slot.block_in(x);
  if (block == nullptr) return skip_band(interval.reader, *slot.ac);
  const auto set = [&](size_t index, int32_t value) { (*block)[index] = int16_t(value); };
  set(0, *slot.prediction);
  return read_band(interval.reader, *slot.ac, 1, kBlockSize - 1, set) != kDamaged;
}

TR_INLINE bool read_first_dc(Interval& interval, const Slot& slot, uint32_t x, Band band) {
  if (!read_dc(interval.reader, slot)) return false;
  if (Block* block = slot.block_in(x)) (*block)[0] = int16_t(*slot.prediction << band.shift);
  return true;
}

TR_INLINE bool refine_dc(Interval& interval, const Slot& slot, uint32_t x, Band band) {
  if (Block* block = slot.block_in(x)) (*block)[0] |= interval.reader.peek(1) << band.shift;
  interval.reader.skip(1);
  return true;
}

// Takes a progressive scan's values. Which are not zero is noted even for a block that is not kept.
struct Setter {
  Block* block;
  uint64_t& nonzero;
  uint32_t shift;

  TR_INLINE void operator()(size_t index, int32_t value) const {
    if (block != nullptr) (*block)[index] = int16_t(uint32_t(value) << shift);
    nonzero |= uint64_t{value != 0} << index;
  }
};

TR_INLINE bool read_first_ac(Interval& interval, const Slot& slot, uint32_t x, Band band) {
  if (interval.run == 0) {
    uint64_t added = 0;
    interval.run =
        read_band(interval.reader, *slot.ac, band.first, band.last, Setter{slot.block_in(x), added, band.shift});
    slot.nonzero[x] |= added;
  }
  return interval.run-- != kDamaged;
}

TR_INLINE bool refine_ac(Interval& interval, const Slot& slot, uint32_t x, Band band) {
  Block* block = slot.block_in(x);
  const uint64_t known = slot.nonzero[x] & band.mask();
  uint64_t corrections = 0;
  uint32_t next = band.first;
  if (interval.run == 0) {
    uint64_t added = 0;
    interval.run = read_refining_symbols(interval.reader, slot.ac->codes, band.mask() ^ known, next, band.last,
                                         corrections, Setter{block, added, band.shift});
    slot.nonzero[x] |= added;
  }
  interval.reader.append_to(corrections, __builtin_popcountll(known >> (next - 1) >> 1));
  if (block != nullptr) apply_corrections(*block, known, corrections, band.shift);
  return interval.run-- != kDamaged;
}

template <auto kReadBlock>
bool read_with(const Scan& scan, const Slot* slots, uint32_t begin, uint32_t end, const uint8_t* data_end,
               Interval& kept) {
  Interval interval = kept;  // A copy stays in registers.
  const Band band = Band::of(scan);
  const Slot* const slots_end = slots + scan.mcu_blocks;
  for (uint32_t x = begin; x < end; ++x) {
    for (const Slot* slot = slots; slot != slots_end; ++slot) {
      if (!kReadBlock(interval, *slot, x, band) || interval.reader.is_past(data_end)) return false;
    }
  }
  kept = interval;
  return true;
}

}  // namespace

bool read_mcus(const Scan& scan, const Slot* slots, uint32_t begin, uint32_t end, const uint8_t* data_end,
               Interval& interval) {
  constexpr std::array kByKind{read_with<read_sequential>, read_with<read_first_dc>, read_with<refine_dc>,
                               read_with<read_first_ac>, read_with<refine_ac>};
  return kByKind[int(scan.kind)](scan, slots, begin, end, data_end, interval);
}

}  // namespace torch_rocal::jpeg
