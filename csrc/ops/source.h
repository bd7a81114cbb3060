// Puts regions of a group's images on the device: by our own decoders, or by asking Python.
#pragma once

#include <atomic>
#include <functional>

#include "ops/decoding.h"

namespace torch_rocal::engine {

// The images of one codec.
struct Encoded {
  Sample* images;
  Staging* staging;  // Of the images that have records. Without one, Python loads them all.
  plan::Type type;
  Form form;
};

// A lane keeps one from batch to batch: sizes never repeat, which would fragment torch's allocator.
struct Block {
  std::optional<Tensor> memory;
  std::atomic<int64_t>* usual_bytes;  // Shared by a loader's lanes and epochs, which then get the same blocks again.

  Tensor& take(const Backend& backend, int64_t needed, int64_t budget);
};

struct Cutout {
  int64_t image;
  Rect region;
};

// For one try at a job.
class Source {
 public:
  // Gives a batch with those images, of which only the regions need exist.
  using Load = std::function<std::vector<Tensor>(const std::vector<int64_t>& images, const std::vector<Rect>& regions)>;

  // Images that are fetched together.
  struct Part {
    std::vector<Cutout> cutouts;
    Decoding decoding;
    int64_t decoding_bytes, bytes;  // Those of the block, and all.
  };

  Source(const Backend& backend, const Encoded& encoded, Block& block, Load load)
      : backend_(backend), encoded_(encoded), block_(block), load_(std::move(load)) {}

  const Sample& image(int64_t number) const { return encoded_.images[number]; }
  const uint8_t* record_of(int64_t number) const { return encoded_.staging->records() + image(number).record; }

  Part measure(std::vector<Cutout> cutouts) const;
  // Takes the part that was measured last. The pixels last until the block is used again, or until `release`.
  std::vector<plan::Pixels> fetch(const Part& part, int64_t budget);
  void release() { loaded_.clear(); }
  // For images that all have records and are not turned: their pixels and their layout, as tensors of their own.
  std::vector<Tensor> fetch_for_good(const Part& part);

  // Queues the copy of the flags that say which images the decoders found damaged.
  void copy_flags();
  // Once the device has finished. Returns whether there was any.
  bool leave_damage_to_pillow();

 private:
  int32_t* flags();

  const Backend& backend_;
  const Encoded& encoded_;
  Block& block_;
  const Load load_;
  std::vector<Tensor> loaded_;
  bool has_loaded_ = false;
  std::optional<Tensor> flags_, device_flags_;
};

}  // namespace torch_rocal::engine
