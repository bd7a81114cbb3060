#include "host/nvdec/references.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace torch_rocal::nvdec {
namespace {

using Text = std::string_view;
using video::Fault;
using video::hevc_type_of;

constexpr char kUnreadable[] = "it has headers that only FFmpeg can judge";
// The types of table 7-1.
constexpr int kFirstRandomAccess = 16, kFirstIdr = 19, kLastIdr = 20, kLastRandomAccess = 23;
constexpr int kSequenceSet = 33, kPictureSet = 34;
constexpr int kMostReferences = 16, kMostSets = 64, kMostDistance = 1 << 15;

bool is_of_base_layer(Text unit) { return unit.size() > 2 && (unit[0] & 1) == 0 && uint8_t(unit[1]) >> 3 == 0; }

template <class Map>
const auto& with_id(const Map& sets, int id) {
  const auto found = sets.find(id);
  if (found == sets.end()) throw Fault{kUnreadable};
  return found->second;
}

}  // namespace

// Those of a unit, after its own header and without its escapes.
class References::Bits {
 public:
  explicit Bits(Text unit) : unit_(unit) {}

  bool flag() {
    if (left_ == 0) {
      if (at_ < unit_.size() && unit_.substr(at_ - 2, 3) == Text("\0\0\3", 3)) ++at_;
      if (at_ >= unit_.size()) throw Fault{kUnreadable};
      byte_ = unit_[at_++], left_ = 8;
    }
    return byte_ >> --left_ & 1;
  }

  int number(int bits) {
    int value = 0;
    while (bits-- > 0) value = value << 1 | flag();
    return value;
  }

  int golomb(int most = INT32_MAX) {
    int zeros = 0;
    while (!flag()) {
      if (++zeros > 30) throw Fault{kUnreadable};
    }
    const int value = (1 << zeros) - 1 + number(zeros);
    if (value > most) throw Fault{kUnreadable};
    return value;
  }

  void skip(int bits) {
    while (bits-- > 0) flag();
  }

  void skip_golombs(int count) {
    while (count-- > 0) golomb();
  }

  void skip_profiles(int sub_layers) {
    skip(96);
    int more = sub_layers ? 2 * (8 - sub_layers) : 0;
    for (int layer = 0; layer < sub_layers; ++layer) more += 88 * flag(), more += 8 * flag();
    skip(more);
  }

  void skip_scaling_lists() {
    for (int size = 0; size < 4; ++size) {
      for (int matrix = 0; matrix < (size == 3 ? 2 : 6); ++matrix) {
        skip_golombs(flag() ? (size == 0 ? 16 : 64) + (size > 1) : 1);
      }
    }
  }

 private:
  const Text unit_;
  size_t at_ = 2;
  uint8_t byte_ = 0, left_ = 0;
};

References::References(const video::Syntax::Units& header) {
  for (const Text unit : header.all) {
    if (!is_of_base_layer(unit)) continue;
    Bits bits(unit);
    if (hevc_type_of(unit) == kSequenceSet) read_sequence(bits);
    if (hevc_type_of(unit) != kPictureSet) continue;
    Picture& picture = pictures_[bits.golomb()];
    picture.sequence = bits.golomb();
    bits.skip(1);
    picture.has_output_flag = bits.flag();
    picture.extra_bits = bits.number(3);
  }
}

void References::read_sequence(Bits& bits) {
  bits.skip(4);
  const int sub_layers = bits.number(3);
  bits.skip(1);
  bits.skip_profiles(sub_layers);
  Sequence& sequence = sequences_[bits.golomb()] = {};
  sequence.has_separate_planes = bits.golomb() == 3 && bits.flag();
  bits.skip_golombs(2);                    // The size.
  bits.skip_golombs(bits.flag() ? 6 : 2);  // The window, and the depths.
  sequence.order_bits = bits.golomb(12) + 4;
  bits.skip_golombs(3 * (bits.flag() ? sub_layers + 1 : 1) + 6);  // The buffers, and the sizes of blocks.
  if (bits.flag() && bits.flag()) bits.skip_scaling_lists();
  bits.skip(2);
  if (bits.flag()) bits.skip(8), bits.skip_golombs(2), bits.skip(1);  // PCM.
  for (int left = bits.golomb(kMostSets); left > 0; --left) {
    sequence.sets.push_back(read_set(bits, sequence.sets, false));
  }
  sequence.has_long_term = bits.flag();
  sequence.lists_long_term = sequence.has_long_term && bits.golomb() > 0;
}

References::Set References::read_set(Bits& bits, const std::vector<Set>& earlier, bool is_in_slice) {
  Set set;
  if (earlier.empty() || !bits.flag()) {
    const int before = bits.golomb(kMostReferences), after = bits.golomb(kMostReferences);
    for (int at = 0, distance = 0; at < before + after; ++at) {
      distance = (at == before ? 0 : distance) + (at < before ? -1 : 1) * (bits.golomb(kMostDistance) + 1);
      set.push_back({distance, bits.flag()});
    }
    return set;
  }
  // It is an earlier set and that set's own picture, as they are seen from some distance.
  Set model = earlier.rbegin()[is_in_slice ? bits.golomb(int(earlier.size()) - 1) : 0];
  model.push_back({0, true});
  const int sign = bits.flag() ? -1 : 1, shift = sign * (bits.golomb(kMostDistance) + 1);
  for (const Reference& each : model) {
    const bool is_used = bits.flag(), is_kept = is_used || bits.flag();
    if (is_kept && each.distance + shift != 0) set.push_back({each.distance + shift, is_used});
  }
  std::ranges::sort(set, {}, [](Reference each) { return std::pair(each.distance > 0, std::abs(each.distance)); });
  return set;
}

bool References::follow(Text slice) {
  Bits bits(slice);
  const int type = hevc_type_of(slice);
  if (!is_of_base_layer(slice) || !bits.flag()) throw Fault{kUnreadable};  // It is not a picture's first.
  if (type >= kFirstRandomAccess && type <= kLastIdr) forget();
  if (type >= kFirstIdr && type <= kLastIdr) return held_.push_back(0), true;
  bits.skip(type >= kFirstRandomAccess && type <= kLastRandomAccess);
  const Picture& picture = with_id(pictures_, bits.golomb());
  const Sequence& sequence = with_id(sequences_, picture.sequence);
  bits.skip(picture.extra_bits);
  bits.skip_golombs(1);
  bits.skip(picture.has_output_flag + 2 * sequence.has_separate_planes);
  const int order = bits.number(sequence.order_bits);
  Set set;
  if (!bits.flag()) {
    set = read_set(bits, sequence.sets, true);
  } else if (const size_t at = bits.number(sequence.sets.empty() ? 0 : std::bit_width(sequence.sets.size() - 1));
             at < sequence.sets.size()) {
    set = sequence.sets[at];
  } else {
    throw Fault{kUnreadable};
  }
  if ((sequence.lists_long_term && bits.golomb() > 0) || (sequence.has_long_term && bits.golomb() > 0)) {
    throw Fault{"it has long-term references"};
  }
  const std::vector<int> earlier = std::exchange(held_, {order});
  for (const auto [distance, is_used] : set) {
    const int other = (order + distance) & ((1 << sequence.order_bits) - 1);
    if (std::ranges::count(earlier, other) > 0) {
      held_.push_back(other);
    } else if (is_used) {
      return false;
    }
  }
  return true;
}

}  // namespace torch_rocal::nvdec
