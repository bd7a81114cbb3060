// Tells whether a picture of HEVC refers to one that the decoder was not given. NVDEC does not say so. It puts another
// picture in that place, and FFmpeg a grey one.
//
// Of the headers in clause 7.3 of H.265 it reads only the way to the reference picture sets.
#pragma once

#include <map>
#include <vector>

#include "host/video/units.h"

namespace torch_rocal::nvdec {

// All calls throw a `Fault` at what they cannot follow.
class References {
 public:
  // The units of a track's header, which must have all of its parameter sets.
  explicit References(const video::Syntax::Units& header);

  void forget() { held_.clear(); }
  // Takes the first slice of each picture that is decoded, in that order. Returns whether its references are all there.
  bool follow(std::string_view slice);

 private:
  class Bits;
  struct Reference {
    int distance;  // In the order of showing.
    bool is_used;  // Otherwise it is only kept for later pictures.
  };
  using Set = std::vector<Reference>;  // The earlier ones and then the later ones, each with the nearest first.
  struct Sequence {
    bool has_separate_planes, has_long_term, lists_long_term;
    int order_bits;
    std::vector<Set> sets;
  };
  struct Picture {
    int sequence, extra_bits;
    bool has_output_flag;
  };

  void read_sequence(Bits& bits);
  static Set read_set(Bits& bits, const std::vector<Set>& earlier, bool is_in_slice);

  std::map<int, Sequence> sequences_;
  std::map<int, Picture> pictures_;
  std::vector<int> held_;  // The low bits of their places in the order of showing, as slices give them.
};

}  // namespace torch_rocal::nvdec
