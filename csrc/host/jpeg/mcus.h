// Entropy decoding of a run of MCUs on the CPU, for each kind of scan.
#pragma once

#include "host/jpeg/bit_reader.h"
#include "host/jpeg/block.h"
#include "host/jpeg/lookups.h"

namespace torch_rocal::jpeg {

// What a restart marker resets, besides the predictions of the DC coefficients.
struct Interval {
  BitReader reader;
  uint32_t run;  // Blocks left of an end-of-band run.
};

// One place in a scan's MCUs, along the current row of them.
struct Slot {
  const Lookups *dc, *ac;
  uint32_t* prediction;
  // MCU `x` has the block `x * step + offset` of the `count` in `kept`. Left of the region, that sum wraps around.
  Block* kept;
  uint32_t step, offset, count;
  uint64_t* nonzero;  // Which AC coefficients each MCU has so far; only for a progressive scan of those.

  // Null outside the region.
  TR_INLINE Block* block_in(uint32_t x) const {
    return x * step + offset < count ? kept + (x * step + offset) : nullptr;
  }
};

// Reads the MCUs in [begin, end) of a row, which must lie in one segment. Returns false if they are damaged.
bool read_mcus(const Scan& scan, const Slot* slots, uint32_t begin, uint32_t end, const uint8_t* data_end,
               Interval& interval);

}  // namespace torch_rocal::jpeg
