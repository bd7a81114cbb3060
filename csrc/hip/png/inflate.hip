// Inflates each image's stream, one DEFLATE block after another.
//
// A stretch of a compressed block is cut into a span for each thread. A walk from a wrong bit soon falls into step with
// the true one, so each thread walks its span from a guess, and again from where its neighbour's walk ended, until all
// agree. A running sum then tells where each span's bytes go, and a last walk marks them.
#include "hip/block.h"
#include "hip/png/output.h"
#include "hip/png/stages.h"

namespace torch_rocal::png {
namespace {

constexpr int kInflatingThreads = 1024;
constexpr uint32_t kShortestSpan = 128, kLongestSpan = 1024;  // In bits.
constexpr uint32_t kUsualBlockBits = 24 << 13;
constexpr uint32_t kStopped = 1u << 31;

struct Inflating {
  Tile tile;
  Codes<kInflatingThreads> codes;
  BlockSum<kInflatingThreads> sum;
  uint32_t exits[kInflatingThreads];  // With `kStopped` for a walk that has met a token without bytes.
  uint32_t first_stop;
};

// All threads hold the same state and take the same branches, except inside a walk.
class Inflater {
 public:
  TR_DEVICE Inflater(const Batch& batch, const ImageJob& image)
      : shared_(shared_memory<Inflating>()),
        words_(batch[image.frame.stream]),
        stream_end_(8 * image.frame.stream_bytes),
        wanted_(image.inflated_bytes()),
        enough_(wanted_ + image.reaches_the_end()),
        output_(shared_.tile, batch[image.rows], wanted_) {}

  // Returns false for damage, and for more than `blocks` blocks. Only a stream whose last row is wanted is read to its
  // end, which must then be exactly there.
  TR_DEVICE bool run(uint32_t blocks) {
    for (bool is_last = false; !is_last && produced_ < enough_; --blocks) {
      if (blocks == 0 || position_ >= stream_end_) return false;
      const uint32_t header = window_at(words_, position_), kind = low_bits(header >> 1, 2);
      is_last = header & 1;
      position_ += 3;
      if (kind == 1) shared_.codes.use_fixed();
      if (kind == 3 || (kind == 2 && !shared_.codes.read(words_, position_))) return false;
      if (!(kind == 0 ? copy_block() : decode_block())) return false;
    }
    if (enough_ == wanted_) return produced_ >= wanted_ && !output_.is_damaged();
    position_ = round_up(position_, 8);
    if (produced_ != wanted_ || position_ + 32 > stream_end_) return false;
    return output_.checksum() == swap_bytes(window_at(words_, position_)) && !output_.is_damaged();
  }

 private:
  struct Walk {
    uint32_t exit, bytes;
    bool is_ended;  // Otherwise a stop is a bad code.
  };

  TR_DEVICE bool copy_block() {
    position_ = round_up(position_, 8);
    const uint32_t lengths = window_at(words_, position_), length = low_bits(lengths, 16);
    const uint8_t* bytes = reinterpret_cast<const uint8_t*>(words_) + position_ / 8 + 4;
    position_ += 32 + 8 * length;
    if (length != ~lengths >> 16 || position_ > stream_end_) return false;
    const uint32_t first = produced_;
    produced_ += length;
    uint32_t at = first + threadIdx.x;
    do {
      for (; at < lesser(produced_, output_.tile_end()); at += kInflatingThreads) {
        if (at < wanted_) output_.mark(at, kLiteral + bytes[at - first]);
      }
    } while (output_.advance(produced_));
    return true;
  }

  // A block is mostly about as long as the one before. Failing that, each stretch doubles what has been walked.
  TR_DEVICE bool decode_block() {
    const uint32_t start = position_;
    for (uint32_t stretch = block_bits_ + block_bits_ / 8; produced_ < enough_; stretch = position_ - start) {
      if (position_ >= stream_end_) return false;
      const uint32_t span =
          clamp(ceil_div(lesser(stretch, stream_end_ - position_), kInflatingThreads), kShortestSpan, kLongestSpan);
      uint32_t entry = lesser(position_ + threadIdx.x * span, stream_end_);
      Walk own;
      const uint32_t last = settle(entry, lesser(entry + span, stream_end_), own), exit = shared_.exits[last];
      const bool is_bad = (exit & kStopped) && threadIdx.x == last && !own.is_ended;
      position_ = exit & ~kStopped;
      if (__syncthreads_or(is_bad) || position_ > stream_end_) return false;
      mark(entry, threadIdx.x <= last ? own.bytes : 0);
      if (exit & kStopped) break;
    }
    block_bits_ = position_ - start;
    return true;
  }

  TR_DEVICE Walk walk(uint32_t entry, uint32_t end) const {
    BitReader reader(words_, entry);
    uint32_t bytes = 0;
    while (reader.position() < end) {
      const Token token = shared_.codes.next(reader);
      if (token.length == 0) return {reader.position() | kStopped, bytes, token.mark == kEndOfBlock};
      bytes += token.length;
    }
    return {reader.position(), bytes, false};
  }

  // Returns the last span that belongs to the block. Each round settles at least one more span.
  TR_DEVICE uint32_t settle(uint32_t& entry, uint32_t end, Walk& own) {
    for (bool has_moved = true;;) {
      if (has_moved) shared_.exits[threadIdx.x] = (own = walk(entry, end)).exit;
      if (threadIdx.x == 0) shared_.first_stop = kInflatingThreads - 1;
      __syncthreads();
      if (own.exit & kStopped) atomicMin(&shared_.first_stop, uint32_t(threadIdx.x));
      const uint32_t before = threadIdx.x == 0 ? entry : shared_.exits[threadIdx.x - 1];
      has_moved = !(before & kStopped) && before != entry;
      if (has_moved) entry = before;
      __syncthreads();
      const uint32_t last = shared_.first_stop;
      if (!__syncthreads_or(has_moved && threadIdx.x <= last)) return last;
    }
  }

  TR_DEVICE void mark(uint32_t entry, uint32_t bytes) {
    uint32_t at = shared_.sum.before(bytes, produced_);
    const uint32_t end = lesser(at + bytes, wanted_);
    BitReader reader(words_, entry);
    Token token{};
    do {
      for (const uint32_t stop = lesser(end, output_.tile_end()); at < stop;) {
        if (token.length == 0) token = shared_.codes.next(reader);
        output_.mark(at, token.mark);
        const uint32_t step = lesser(token.length, kGroup - at % kGroup);
        at += step, token.length -= step;
      }
    } while (output_.advance(produced_));
  }

  Inflating& shared_;
  const uint32_t* const words_;
  const uint32_t stream_end_;  // In bits, as `position_` is.
  const uint32_t wanted_, enough_;
  Output<kInflatingThreads> output_;
  uint32_t position_ = 0, produced_ = 0, block_bits_ = kUsualBlockBits;
};

__global__ void __launch_bounds__(kInflatingThreads) inflate(Batch batch) {
  const ImageJob& image = batch.image(blockIdx.x);
  // Every block takes some microseconds, however short. This allows for encoders that flush after each row.
  const uint32_t most_blocks = 16 + 3 * image.frame.height + image.frame.stream_bytes / 512;
  if (!Inflater(batch, image).run(most_blocks)) batch.flag(image);
}

}  // namespace

void inflate_streams(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(inflate, plan.images.count, kInflatingThreads, sizeof(Inflating), stream, batch);
}

}  // namespace torch_rocal::png
