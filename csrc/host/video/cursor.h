// Finds given frames of one video, and decodes no more than they need.
//
// A frame is known by its stamp, which the decoder carries over from its packet. That is the pts, or in a video whose
// pts cannot be trusted, the packet's number. So no frame is ever taken for another.
//
// Damage in one packet may reach every frame that is decoded from it on, until a keyframe comes out.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "host/video/decoders.h"

namespace torch_rocal::video {

// Python fills in these structs, as rows of int64.
struct Video {
  int64_t is_numbered;  // Whether stamps are the packets' numbers.
  int64_t is_regular;   // Whether its index was made without decoding it all.
};

struct Want {
  int64_t frame, stamp;
  int64_t clip;         // After one failure the clip's other frames are left out.
  int64_t destination;  // Zero if the frame is only to be kept.
  int64_t tags;         // Where its `Tags` go.
  int64_t is_kept;      // For the next call.
};

class Cursor {
 public:
  // `keyframes` are in order. The first must stand for the start of the file, with frame and packet zero.
  Cursor(std::string path, Video video, std::vector<Keyframe> keyframes, Decoders& decoders, int threads)
      : path_(std::move(path)),
        video_(video),
        keyframes_(std::move(keyframes)),
        decoders_(decoders),
        threads_(threads) {}

  // The frames that this call will ask for, in order. If `goes_on`, a later one may ask for any that follow.
  void expect(const Want* wants, int64_t count, bool goes_on, StopFlag stop);
  // Valid until the next call. Throws a `Fault`.
  const Picture& find(const Want& want);
  void close();
  int64_t packets_decoded() const { return packets_decoded_; }
  int64_t decoders_made() const { return decoders_made_; }

 private:
  // A spoilt frame has come out, so the decoder can go on from it.
  enum class Outcome { kFound, kSpoilt, kUndecodable, kAbsent, kFalseStart };

  struct Decoded {
    Owned<Picture> picture;
    int64_t packet;        // The number of its own.
    int64_t group_packet;  // That of the last keyframe to come out, up to this frame.
    bool is_after_start;   // Whether the keyframe that was sought had come out.
  };

  struct Sent {
    int64_t packet;
    bool is_key;
  };

  int64_t stamp_of(const Keyframe& key) const { return video_.is_numbered ? key.packet : key.pts; }
  void restart(size_t key);
  Outcome decode_until(const Want& want);
  Outcome check_references(const Decoded& found);
  bool decode_one();
  void take(Owned<Picture> picture);
  void restore_tags(Picture& picture);
  bool feed();
  void note_refusal(int error);
  bool may_skip(const Packet& packet) const;

  const std::string path_;
  const Video video_;
  const std::vector<Keyframe> keyframes_;
  Decoders& decoders_;
  int threads_;

  std::optional<Demuxer> demuxer_;
  Decoders::Loan loan_;
  Packet* unsent_ = nullptr;
  int64_t next_packet_ = 0, packets_decoded_ = 0, decoders_made_ = 0;
  int64_t frame_ = INT64_MAX;  // That in `picture_`, after which the decoder goes on.
  bool is_spoilt_ = false;
  Owned<Picture> picture_ = own(ff.av_frame_alloc());
  std::map<int64_t, Owned<Picture>> kept_;
  std::optional<int64_t> awaited_;  // The stamp of the keyframe that must come out first after a seek.
  bool has_ended_ = false;
  std::map<int64_t, Sent> sent_;   // By their stamps, the packets whose frames may yet come out.
  std::deque<Decoded> decoded_;    // What has come out after `picture_`.
  std::optional<Picture> tagged_;  // The latest keyframe's fields. It owns no pixels.

  std::set<int64_t> wanted_;
  std::set<int64_t> unfed_;  // Of those, what the decoder has yet to be given.
  bool goes_on_ = false;
  StopFlag stop_ = nullptr;

  int64_t first_stamp_ = 0, last_stamp_ = 0, group_packet_ = 0;
  std::map<int64_t, std::string> damage_;  // Its causes, by the packets' numbers.
  std::string cause_;                      // Of the latest frame that was spoilt or undecodable.
};

}  // namespace torch_rocal::video
