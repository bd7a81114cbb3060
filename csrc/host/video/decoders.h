// Makes decoders, and keeps those that are done for the next video of their form.
#pragma once

#include <list>
#include <mutex>

#include "host/video/decoder.h"
#include "host/video/demuxer.h"

namespace torch_rocal::video {

// Any thread may call it.
class Decoders {
 public:
  struct Loan {
    std::unique_ptr<Decoder> decoder;
    std::string form;
    int threads = 0;
  };

  explicit Decoders(size_t most_idle) : most_idle_(most_idle) {}

  // Makes `loan` one that is ready to start at a keyframe of that track. Returns whether that took a new decoder.
  bool renew(Loan& loan, const Demuxer& demuxer, int threads);
  void take_back(Loan loan);

 private:
  const size_t most_idle_;
  std::mutex mutex_;
  std::list<Loan> idle_;  // The latest first.
};

}  // namespace torch_rocal::video
