// Reads a batch of files and parses them into one buffer of records, on the pool. `_codecs/images.py` starts this.
#pragma once

#include <vector>

#include "host/bytes.h"
#include "host/pool.h"

namespace torch_rocal {

enum class Coding : int64_t { kSequentialJpeg, kProgressiveJpeg, kPng };

// An image as a job sees it: one row of an int64 array. The caller fills in the columns before `record`.
struct Sample {
  static constexpr int64_t kIsPath = -1, kNoOffset = -1, kNoRecord = -1;

  int64_t address;                      // Of the encoded bytes, or of a path.
  int64_t length;                       // Of the bytes, or `kIsPath`.
  int64_t offset;                       // Of the bytes in the file at that path, or `kNoOffset`.
  int64_t upright;                      // Whether to follow its EXIF orientation.
  int64_t guard;                        // The address of a `Guard`, for bytes that have an offset.
  int64_t stated_height, stated_width;  // It is not turned sideways if only its stored size is this.
  int64_t record;                       // Where its record starts, or `kNoRecord` for an image that Python has to load.
  int64_t height, width;
  int64_t cost;    // The bytes that loading it takes, beside those of its region.
  int64_t reason;  // The address of a string that says why it has no record.
  Coding coding;
  // A JPEG's colour space, and how its second component is stretched across and down. A PNG's colour type and depth.
  int64_t details[3];

  bool has_record() const { return record != kNoRecord; }
  bool has_16_bits() const { return details[1] == 16; }  // For a mask that it loads, Python says so.
  void decline(const char* why) { record = kNoRecord, reason = reinterpret_cast<intptr_t>(why); }
};

class Staging {
 public:
  Staging(Sample* samples, int64_t count, uint8_t* records, int64_t capacity, int64_t max_pixels, bool takes_png);
  ~Staging() { loop_->cancel(); }

  // Waits. Returns whether every image has a record in the buffer.
  bool finish();
  // The reads that have not begun are dropped.
  void stop() { loop_->stop(); }

  Sample* begin() const { return samples_; }
  Sample* end() const { return samples_ + spilled_.size(); }
  const uint8_t* records() const { return records_; }
  // If it is more than the capacity, the records must be moved to a larger buffer.
  int64_t record_bytes() const { return used_; }
  void move_to(uint8_t* records);
  // Summed over the threads.
  double seconds() const { return 1e-9 * double(nanoseconds_); }

 private:
  void stage(int64_t index);
  const char* parse(int64_t index, Bytes file);

  Sample* const samples_;
  uint8_t* records_;
  int64_t capacity_;
  const int64_t max_pixels_;
  const bool takes_png_;  // The CPU back end has no use for their records.
  std::vector<Buffer> spilled_;
  std::atomic<int64_t> used_{0}, nanoseconds_{0};
  const std::shared_ptr<ParallelLoop> loop_;  // Last, since it starts the work.
};

}  // namespace torch_rocal
