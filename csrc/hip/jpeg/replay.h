// Decodes one block's share of one scan, given the scan's index.
//
// An index entry is one more than the bit position of the block's first AC symbol, or zero for a block without any.
// In a refinement scan every block has bits, so there it is twice the position, plus one inside an end-of-band run.
#pragma once

#include "common/jpeg/blocks.h"
#include "hip/jpeg/bit_reader.h"
#include "hip/jpeg/stages.h"

namespace torch_rocal::jpeg {

TR_DEVICE uint32_t refinement_entry(uint32_t position, bool in_run) { return position * 2 + in_run; }

// Where a scan has the block at (y, x) of a component.
struct BlockPlace {
  uint32_t mcu, within;  // `within` counts the component's blocks in the MCU.

  TR_DEVICE static BlockPlace of(const Scan& scan, McuPart part, uint32_t y, uint32_t x) {
    if (part.blocks() == 1) return {y * scan.mcus_across + x, 0};
    return {y / part.down * scan.mcus_across + x / part.across, y % part.down * part.across + x % part.across};
  }
  TR_DEVICE uint32_t number(const Scan& scan, McuPart part) const {
    return mcu * scan.mcu_blocks + part.first + within;
  }
};

// The scan's contribution to the DC coefficient.
TR_DEVICE uint32_t replay_dc(const Batch& batch, const ScanJob& job, McuPart part, BlockPlace place) {
  const Scan& scan = job.scan;
  if (scan.kind == ScanKind::kDcRefine) {
    const uint32_t block = place.number(scan, part);
    const uint32_t start = batch[scan.segments][block / scan.segment_blocks()].first_byte * 8;
    return window_at(batch[scan.data], start + block % scan.segment_blocks()) >> 31 << scan.shift;
  }
  const uint16_t* sums = batch[job.dc_sums] + job.mcu_limit * part.first;
  uint32_t value = sums[place.mcu * part.blocks() + place.within];
  if (place.mcu >= scan.segment_mcus) value -= sums[(place.mcu - place.mcu % scan.segment_mcus) * part.blocks() - 1];
  return value << scan.shift;
}

// These two return false if the block is damaged.
template <class Sink>
TR_DEVICE bool replay_band(const Batch& batch, const ScanJob& job, const Codes& codes, uint32_t block, Sink& sink) {
  const uint32_t entry = batch[job.index][block];
  if (entry == 0) return true;
  BitReader<> reader(batch[job.scan.data], entry - 1);
  return decode_band(reader, codes, Band::of(job.scan), sink) != kDamaged;
}

template <class Sink>
TR_DEVICE bool replay_refinement(const Batch& batch, const ScanJob& job, const Codes& codes, uint32_t block,
                                 Sink& sink) {
  const uint32_t entry = batch[job.index][block];
  BitReader<> reader(batch[job.scan.data], entry / 2);
  return refine_band(reader, codes, Band::of(job.scan), sink.nonzero, entry % 2, sink) != kDamaged;
}

}  // namespace torch_rocal::jpeg
