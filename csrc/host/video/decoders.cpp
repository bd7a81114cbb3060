#include "host/video/decoders.h"

#include <algorithm>
#include <utility>

#include "host/video/software.h"

namespace torch_rocal::video {

bool Decoders::renew(Loan& loan, const Demuxer& demuxer, int threads) {
  std::string form = demuxer.form();
  const auto fits = [&](const Loan& each) { return each.threads == threads && each.form == form; };
  if (Loan last = std::exchange(loan, {}); fits(last) && last.decoder->reset()) {
    loan = std::move(last);
    return false;
  }
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = std::find_if(idle_.begin(), idle_.end(), fits); found != idle_.end()) {
      loan = std::move(*found);
      idle_.erase(found);
      return false;
    }
  }
  loan = {std::make_unique<SoftwareDecoder>(demuxer, threads, true), std::move(form), threads};
  return true;
}

// A decoder's own threads each remember things that no reset reaches, so such a one stays with its video.
void Decoders::take_back(Loan loan) {
  if (loan.threads != 1 || !loan.decoder->reset()) return;
  Loan oldest;  // Freed after the lock.
  const std::lock_guard lock(mutex_);
  idle_.push_front(std::move(loan));
  if (idle_.size() > most_idle_) oldest = std::move(idle_.back()), idle_.pop_back();
}

// Null if out of memory. It must outlive the cursors that are given it.
TR_EXPORT void* torch_rocal_decoders_new(int most_idle) { return new (std::nothrow) Decoders(most_idle); }

TR_EXPORT void torch_rocal_decoders_free(void* decoders) { delete static_cast<Decoders*>(decoders); }

}  // namespace torch_rocal::video
