// The matching of anchors to the boxes of a batch, by their intersection over union.
#pragma once

#include "common/base.h"

namespace torch_rocal::matching {

constexpr int64_t kBelowLow = -1, kBetween = -2;  // torchvision's marks for an anchor without a box.

struct alignas(16) Box {
  float left, top, right, bottom;

  TR_INLINE float area() const { return (right - left) * (bottom - top); }
};

// An intersection over union, as the bits of a float without its sign. These order as `torch.max` orders the floats,
// with NaN at the top.
using Overlap = uint32_t;
constexpr Overlap kNotANumber = 0x7FC00000;

TR_INLINE Overlap overlap_of_value(float value) {
  Overlap bits;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  return lesser(bits & 0x7FFFFFFF, kNotANumber);
}

// With the roundings of torchvision's `box_iou`, which decide its ties. Most pairs do not meet, and need no division.
TR_INLINE Overlap overlap_of(const Box& box, const Box& anchor) {
  const float width = lesser(box.right, anchor.right) - greater(box.left, anchor.left);
  const float height = lesser(box.bottom, anchor.bottom) - greater(box.top, anchor.top);
  const float shared = greater(width, 0.0f) * greater(height, 0.0f), joint = box.area() + anchor.area() - shared;
  return shared == 0 && joint > 0 ? 0 : overlap_of_value(shared / joint);
}

// A box's greatest overlap and the first anchor that has it, packed so that the better of two is the greater. It is
// zero for a box that meets no anchor.
using Best = unsigned long long;

TR_INLINE Best best_of(Overlap overlap, uint32_t anchor) { return overlap == 0 ? 0 : Best{overlap} << 32 | ~anchor; }
TR_INLINE Overlap overlap_in(Best best) { return Overlap(best >> 32); }
TR_INLINE uint32_t anchor_in(Best best) { return ~uint32_t(best); }

enum class Rule : int32_t {
  kThresholds,  // An anchor's greatest overlap must reach them.
  kTies,        // An anchor that has some box's greatest overlap keeps its own best box regardless, as in torchvision.
  kSsd,         // The overlap must exceed them; but each box claims its best anchor, and the last claim holds.
};

// All pointers are to the memory of the device that does the work.
struct Job {
  const Box* anchors;
  const Box* boxes;       // Of all samples.
  const int64_t* starts;  // Of each sample's boxes, and then their end.
  Best* bests;            // For each box, unless the thresholds alone decide.
  int64_t* matches;       // For each sample and anchor.
  uint32_t anchor_count, box_count, sample_count;
  Overlap low, high;
  Rule rule;

  // The box's number in its sample, or a mark.
  TR_INLINE int64_t match(uint32_t sample, uint32_t number) const {
    const Box anchor = anchors[number];
    const uint32_t first = uint32_t(starts[sample]), count = uint32_t(starts[sample + 1]) - first;
    Overlap greatest = 0;
    int32_t closest = 0, claimant = -1;
    for (uint32_t i = 0; i < count; ++i) {
      const Box box = boxes[first + i];
      const Overlap overlap = overlap_of(box, anchor);
      if (overlap > greatest) {
        greatest = overlap;
        closest = i;
      }
      if (rule == Rule::kThresholds) continue;
      const Best best = bests[first + i];
      if (rule == Rule::kTies ? overlap == overlap_in(best) : number == anchor_in(best)) claimant = i;
    }
    if (claimant >= 0) return rule == Rule::kTies ? closest : claimant;
    const Overlap margin = rule == Rule::kSsd;
    return count == 0 || greatest < low + margin ? kBelowLow : greatest < high + margin ? kBetween : closest;
  }
};

}  // namespace torch_rocal::matching
