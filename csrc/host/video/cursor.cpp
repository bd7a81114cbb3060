#include "host/video/cursor.h"

#include <algorithm>
#include <utility>

namespace torch_rocal::video {
namespace {

constexpr int kIntraPicture = 1;
constexpr size_t kMostAbsences = 2;
constexpr int64_t kLongestReordering = 64;  // In packets.

}  // namespace

void Cursor::expect(const Want* wants, int64_t count, bool goes_on, StopFlag stop) {
  std::map<int64_t, Owned<Picture>> kept;
  wanted_.clear();
  for (const Want* want = wants; want != wants + count; ++want) {
    wanted_.insert(want->stamp);
    kept.insert(kept_.extract(want->frame));
  }
  kept_ = std::move(kept);
  goes_on_ = goes_on, stop_ = stop;
}

const Picture& Cursor::find(const Want& want) {
  if (const auto kept = kept_.find(want.frame); kept != kept_.end()) return *kept->second;
  if (want.frame != frame_) {
    const auto is_before = [](int64_t frame, const Keyframe& key) { return frame < key.frame; };
    size_t key = std::upper_bound(keyframes_.begin(), keyframes_.end(), want.frame, is_before) - keyframes_.begin() - 1;
    const bool goes_on = frame_ < want.frame && keyframes_[key].packet <= next_packet_;
    frame_ = INT64_MAX;
    Outcome outcome = goes_on ? decode_until(want) : Outcome::kFalseStart;
    // A container may flag frames that are no place to start, so each try goes twice as far back. A frame that is
    // absent after a true start gets only a few.
    for (size_t step = 1, absences = 0; outcome >= Outcome::kAbsent && absences < kMostAbsences;) {
      const int threads = threads_;
      restart(key);
      outcome = decode_until(want);
      if (threads != threads_) continue;
      if (key == 0) break;
      absences += outcome == Outcome::kAbsent;
      key -= lesser(key, step), step *= 2;
    }
    const std::string frame = "frame " + std::to_string(want.frame);
    if (outcome == Outcome::kDamaged) throw Fault{frame + " is damaged: " + text_of(error_)};
    if (outcome != Outcome::kFound) throw Fault{frame + " is missing: the file is damaged, or changed after indexing"};
    frame_ = want.frame;
  }
  if (want.is_kept) kept_.emplace(want.frame, own(ff.av_frame_clone(picture_.get())));
  return *picture_;
}

void Cursor::close() {
  source_.reset();
  kept_.clear();
  picture_ = own(ff.av_frame_alloc());
  frame_ = INT64_MAX;
}

void Cursor::restart(size_t number) {
  const Keyframe& key = keyframes_[number];
  const auto reopen = [&] {
    unsent_ = nullptr;
    source_.reset();
    source_.emplace(path_.c_str(), !video_.is_regular);
  };
  if (!source_ || number == 0) reopen();
  if (number != 0 && !seek(key)) {  // Counting packets from the start is always right.
    reopen();
    for (int64_t packet = 0; packet <= key.packet; ++packet) {
      if ((unsent_ = source_->read(stop_)) == nullptr) break;
    }
  }
  source_->open_decoder(threads_);
  next_packet_ = key.packet;
  awaited_ = number == 0 ? std::nullopt : std::optional(stamp_of(key));
  first_stamp_ = number == 0 || video_.is_numbered ? INT64_MIN : key.pts;
  has_ended_ = is_damaged_ = false;
  damaged_.clear();
}

bool Cursor::seek(const Keyframe& key) {
  if (!source_->seek(key.pts, key.dts)) return false;
  while ((unsent_ = source_->read(stop_)) != nullptr) {
    const Packet& packet = *unsent_;
    const bool is_same = video_.is_numbered ? key.position >= 0 && packet.position == key.position &&
                                                  (packet.dts == key.dts || !source_->is_mp4())
                                            : packet.pts == key.pts;
    if (is_same && (packet.flags & (kKeyPacket | kDiscardedPacket)) == kKeyPacket) return true;
    if (packet.position > key.position) break;
  }
  return false;
}

Cursor::Outcome Cursor::decode_until(const Want& want) {
  const int threads = threads_;
  const auto miss = [&] {
    return damaged_.count(want.stamp) ? Outcome::kDamaged : awaited_ ? Outcome::kFalseStart : Outcome::kAbsent;
  };
  for (int failures = 0; threads == threads_ && !damaged_.count(want.stamp);) {
    const int result = source_->receive(*picture_);
    if (result == kEndOfFile || failures > kLongestReordering) return miss();
    if (result == kTryAgain) {
      if (!feed()) return miss();
      failures = 0;
    } else if (result < 0) {
      note_damage(result);
      ++failures;
    } else {
      const int64_t stamp = picture_->pts;
      if (stamp == awaited_ && picture_->type <= kIntraPicture) awaited_.reset();
      if (stamp == want.stamp) return awaited_ ? Outcome::kFalseStart : Outcome::kFound;
      if (stamp > awaited_.value_or(want.stamp) + (video_.is_numbered ? kLongestReordering : 0)) return miss();
    }
  }
  return miss();
}

bool Cursor::feed() {
  if (has_ended_) return false;
  Packet* packet = unsent_ != nullptr ? std::exchange(unsent_, nullptr) : source_->read(stop_);
  has_ended_ = packet == nullptr;
  if (packet != nullptr) {
    if (video_.is_numbered) packet->pts = next_packet_;
    last_stamp_ = packet->pts;
    ++next_packet_, ++packets_decoded_;
    if (packet->flags & kKeyPacket) is_damaged_ = false;
    if (is_damaged_) damaged_.insert(last_stamp_);
  }
  const int result = source_->send(packet, packet != nullptr && may_skip(*packet));
  if (result < 0) note_damage(result);
  return true;
}

void Cursor::note_damage(int error) {
  if (threads_ > 1) {  // They report an error some packets late, so one thread must find it again.
    threads_ = 1;
  } else if (last_stamp_ >= first_stamp_ && !has_ended_) {  // An open group's first frames lack their references.
    error_ = error, is_damaged_ = true;
    damaged_.insert(last_stamp_);
  }
}

// In HEVC a frame that is "not referenced" may yet be by another temporal layer, so only the container can tell.
bool Cursor::may_skip(const Packet& packet) const {
  if (!video_.is_regular || wanted_.count(packet.pts) || (goes_on_ && packet.pts > *wanted_.rbegin())) return false;
  return source_->codec_name() == "h264" || (source_->codec_name() == "hevc" && packet.flags & kDisposablePacket);
}

}  // namespace torch_rocal::video
