#include "host/video/cursor.h"

#include <algorithm>
#include <utility>

namespace torch_rocal::video {
namespace {

constexpr size_t kMostAbsences = 2;
constexpr int64_t kLongestReordering = 64;  // In packets.
constexpr size_t kMostHeld = 17;            // Frames: the longest run of B-frames that encoders make, and its end.

}  // namespace

void Cursor::expect(const Want* wants, int64_t count, bool goes_on, StopFlag stop) {
  std::map<int64_t, Owned<Picture>> kept;
  wanted_.clear();
  for (const Want* want = wants; want != wants + count; ++want) {
    wanted_.insert(want->stamp);
    kept.insert(kept_.extract(want->frame));
  }
  kept_ = std::move(kept), unfed_ = wanted_;
  goes_on_ = goes_on, stop_ = stop;
}

const Picture& Cursor::find(const Want& want) {
  if (const auto kept = kept_.find(want.frame); kept != kept_.end()) return *kept->second;
  const auto fault = [&](const std::string& state) {
    return Fault{"frame " + std::to_string(want.frame) + " is " + state};
  };
  if (want.frame != frame_) {
    size_t key = keyframe_for(want.frame, keyframes_);
    const bool goes_on = frame_ < want.frame && keyframes_[key].packet <= next_packet_;
    frame_ = INT64_MAX;
    Outcome outcome = goes_on ? decode_until(want) : Outcome::kFalseStart;
    // A container may flag frames that are no place to start, so each try goes twice as far back. A frame that is
    // absent after a true start gets only a few.
    for (size_t step = 1, absences = 0; outcome >= Outcome::kAbsent && absences < kMostAbsences;) {
      const int threads = threads_;
      restart(key);
      unfed_ = {wanted_.lower_bound(want.stamp), wanted_.end()};
      outcome = decode_until(want);
      if (threads != threads_) continue;
      if (key == 0) break;
      absences += outcome == Outcome::kAbsent;
      key -= lesser(key, step), step *= 2;
    }
    if (outcome == Outcome::kUndecodable) throw fault("damaged: " + cause_);
    if (outcome >= Outcome::kAbsent) throw fault("missing: the file is damaged");
    frame_ = want.frame, is_spoilt_ = outcome == Outcome::kSpoilt;
  }
  if (is_spoilt_) throw fault("damaged: " + cause_);
  if (want.is_kept) kept_.emplace(want.frame, own(ff.av_frame_clone(picture_.get())));
  return *picture_;
}

void Cursor::close() {
  demuxer_.reset();
  decoders_.take_back(std::exchange(loan_, {}));
  kept_.clear(), decoded_.clear();
  picture_ = own(ff.av_frame_alloc());
  frame_ = INT64_MAX;
}

void Cursor::restart(size_t number) {
  const Keyframe& key = keyframes_[number];
  const auto reopen = [&] {
    unsent_ = nullptr;
    demuxer_.reset();
    demuxer_.emplace(path_.c_str(), !video_.is_regular);
  };
  if (!demuxer_ || number == 0) reopen();
  if (number != 0 && (unsent_ = demuxer_->find(key, video_.is_numbered, stop_)) == nullptr) {
    reopen();  // Counting packets from the start is always right.
    for (int64_t packet = 0; packet <= key.packet; ++packet) {
      if ((unsent_ = demuxer_->read(stop_)) == nullptr) break;
    }
  }
  decoders_made_ += decoders_.renew(loan_, *demuxer_, threads_);
  next_packet_ = group_packet_ = key.packet;
  awaited_ = number == 0 ? std::nullopt : std::optional(stamp_of(key));
  first_stamp_ = number == 0 || video_.is_numbered ? INT64_MIN : key.pts;
  has_ended_ = false;
  sent_.clear(), decoded_.clear(), damage_.clear(), tagged_.reset();
}

Cursor::Outcome Cursor::decode_until(const Want& want) {
  const int threads = threads_;
  while (!decoded_.empty() || decode_one()) {
    Decoded next = std::move(decoded_.front());
    decoded_.pop_front();
    const int64_t stamp = next.picture->pts;
    if (stamp == want.stamp) {
      const Outcome outcome = next.is_after_start ? check_references(next) : Outcome::kFalseStart;
      picture_ = std::move(next.picture);
      return outcome;
    }
    if (stamp > awaited_.value_or(want.stamp) + (video_.is_numbered ? kLongestReordering : 0)) break;
  }
  if (threads != threads_ || awaited_) return Outcome::kFalseStart;
  if (damage_.empty()) return Outcome::kAbsent;
  cause_ = damage_.rbegin()->second;
  return Outcome::kUndecodable;
}

// A B-frame comes out before the later frames that it refers to, and only those tell that they were mended.
Cursor::Outcome Cursor::check_references(const Decoded& found) {
  const int threads = threads_;
  const auto is_earlier = [&](const auto& each) { return each.second.packet < found.packet; };
  const auto is_b_frame = [](const Decoded& each) { return each.picture->type == kBidirectionalPicture; };
  while (is_b_frame(found) && std::all_of(decoded_.begin(), decoded_.end(), is_b_frame) &&
         decoded_.size() < kMostHeld && std::any_of(sent_.begin(), sent_.end(), is_earlier) && decode_one()) {
  }
  if (threads != threads_) return Outcome::kFalseStart;
  const auto damage = damage_.lower_bound(lesser(found.group_packet, found.packet));
  if (damage == damage_.end() || damage->first > found.packet) return Outcome::kFound;
  cause_ = damage->second;
  return Outcome::kSpoilt;
}

// Returns whether `decoded_` has grown.
bool Cursor::decode_one() {
  const int threads = threads_;
  Owned<Picture> picture = own(ff.av_frame_alloc());
  for (int failures = 0; threads == threads_ && failures <= kLongestReordering;) {
    const int result = loan_.decoder->receive(*picture);
    if (result >= 0) return take(std::move(picture)), true;
    if (result == kEndOfFile || (result == kTryAgain && !feed())) break;
    if (result != kTryAgain) note_refusal(result);
    failures = result == kTryAgain ? 0 : failures + 1;
  }
  return false;
}

void Cursor::take(Owned<Picture> picture) {
  const int64_t stamp = picture->pts;
  const auto found = sent_.find(stamp);
  const Sent sent = found == sent_.end() ? Sent{next_packet_ - 1, false} : found->second;
  sent_.erase(stamp);
  sent_.erase(sent_.begin(), sent_.lower_bound(video_.is_numbered ? sent.packet - kLongestReordering : stamp));
  const bool is_intra = picture->type <= kIntraPicture;
  if (is_intra && stamp == awaited_) awaited_.reset();
  if (is_intra && sent.is_key) group_packet_ = sent.packet;
  // An open group's first frames lack their references after a seek, and come out before its keyframe.
  if (!awaited_ && is_mended(*picture)) {
    damage_.emplace(sent.packet, "FFmpeg had to make up a part of it, or of a frame that it is decoded from");
  }
  restore_tags(*picture);
  decoded_.push_back({std::move(picture), sent.packet, group_packet_, !awaited_});
}

// FFmpeg fills in the tags that a frame lacks as it comes out, when the decoder may already have those of the next
// group.
void Cursor::restore_tags(Picture& picture) {
  if (!tagged_ || picture.flags & kKeyPicture || picture.format != tagged_->format) tagged_ = picture;
  picture.range = tagged_->range, picture.matrix = tagged_->matrix, picture.siting = tagged_->siting;
  picture.primaries = tagged_->primaries, picture.transfer = tagged_->transfer;
}

bool Cursor::feed() {
  if (has_ended_) return false;
  // Told that nothing follows, a decoder gives the frames that it holds back without decoding any more.
  const bool has_enough = video_.is_regular && !goes_on_ && unfed_.empty();
  Packet* packet = has_enough ? nullptr : unsent_ != nullptr ? std::exchange(unsent_, nullptr) : demuxer_->read(stop_);
  has_ended_ = packet == nullptr;
  if (packet != nullptr) {
    if (video_.is_numbered) packet->pts = next_packet_;
    last_stamp_ = packet->pts;
    sent_[last_stamp_] = {next_packet_, (packet->flags & kKeyPacket) != 0};
    unfed_.erase(last_stamp_);
    ++next_packet_, ++packets_decoded_;
  }
  const int result = loan_.decoder->send(packet, packet == nullptr || !may_skip(*packet));
  if (result < 0) note_refusal(result);
  return true;
}

void Cursor::note_refusal(int error) {
  if (threads_ > 1) {  // They report an error some packets late, so one thread must find it again.
    threads_ = 1;
  } else if (last_stamp_ >= first_stamp_ && !has_ended_) {  // An open group's first frames lack their references.
    damage_.emplace(next_packet_ - 1, text_of(error));
  }
}

// In HEVC a frame that is "not referenced" may yet be by another temporal layer, so only the container can tell.
bool Cursor::may_skip(const Packet& packet) const {
  if (!video_.is_regular || wanted_.count(packet.pts) || (goes_on_ && packet.pts > *wanted_.rbegin())) return false;
  return demuxer_->codec_name() == "h264" || (demuxer_->codec_name() == "hevc" && packet.flags & kDisposablePacket);
}

}  // namespace torch_rocal::video
