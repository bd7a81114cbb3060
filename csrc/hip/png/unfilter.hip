// Undoes the rows' filters (9.2). A byte needs those to its left and above it, so the work runs along diagonals: each
// thread has a row of a band of rows, and is one chunk behind the thread above.
#include "hip/png/stages.h"

namespace torch_rocal::png {
namespace {

constexpr uint32_t kBandRows = 256;
constexpr uint32_t kChunkWords = kChunkBytes / 4;

enum Filter : uint32_t { kNone, kSub, kUp, kAverage, kPaeth };

struct Chunk {
  uint32_t words[kChunkWords];
};

struct Unfiltering {
  uint32_t passed[2][kChunkWords][kBandRows];  // Each thread's latest chunk, for even and odd steps.
  int32_t first_row;
};

TR_DEVICE Chunk load_unaligned(const uint8_t* bytes) {
  const uint32_t skew = reinterpret_cast<uintptr_t>(bytes) % 4;
  const auto* words = reinterpret_cast<const uint32_t*>(bytes - skew);
  Chunk chunk;
  TR_UNROLL
  for (uint32_t i = 0; i < kChunkWords; ++i) chunk.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  return chunk;
}

TR_DEVICE void store(uint8_t* bytes, const Chunk& chunk) {
  TR_UNROLL
  for (uint32_t i = 0; i < kChunkWords / 2; ++i) {
    reinterpret_cast<uint2*>(bytes)[i] = {chunk.words[2 * i], chunk.words[2 * i + 1]};
  }
}

TR_DEVICE int32_t distance(int32_t a, int32_t b) { return greater(a - b, b - a); }

// One row, chunk after chunk. `kStep` is the bytes of a pixel, rounded up.
template <int kStep>
class RowFilter {
 public:
  // Paeth's predictor is that of None, Sub or Up if the neighbours that those ignore are 0. So rows hardly diverge.
  TR_DEVICE explicit RowFilter(uint32_t filter)
      : left_mask_(filter == kNone || filter == kUp ? 0 : 255),
        above_mask_(filter >= kUp ? ~0u : 0),
        corner_mask_(filter == kPaeth ? 255 : 0),
        is_average_(filter == kAverage) {}

  TR_DEVICE void undo(Chunk& own, const Chunk& above) {
    TR_UNROLL
    for (uint32_t word = 0; word < kChunkWords; ++word) {
      uint32_t bytes[4];
      TR_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int lane = (4 * word + i) % kStep;
        const int32_t a = left_[lane], b = byte_of(above.words[word] & above_mask_, i), c = corner_[lane];
        const int32_t from_a = distance(b, c), from_b = distance(a, c), from_c = distance(a + b, 2 * c);
        const int32_t nearest = from_a <= lesser(from_b, from_c) ? a : from_b <= from_c ? b : c;
        bytes[i] = (byte_of(own.words[word], i) + (is_average_ ? (a + b) >> 1 : nearest)) & 255;
        left_[lane] = bytes[i] & left_mask_, corner_[lane] = b & corner_mask_;
      }
      own.words[word] = word_of(bytes[0], bytes[1], bytes[2], bytes[3]);
    }
  }

 private:
  const uint32_t left_mask_, above_mask_, corner_mask_;
  const bool is_average_;
  int32_t left_[kStep]{}, corner_[kStep]{};
};

template <int kStep>
TR_DEVICE void unfilter_band(const Batch& batch, const ImageJob& image, int32_t top, bool is_first) {
  auto& passed = shared_memory<Unfiltering>().passed;
  const uint32_t rows = lesser<uint32_t>(kBandRows, image.region.bottom() - top), t = threadIdx.x;
  const uint32_t first_kept = image.first_chunk(), chunks = t < rows ? image.end_chunk() : 0;
  const int32_t y = top + lesser(t, rows - 1), kept_row = y - image.region.top;
  const uint8_t* row = batch[image.rows] + y * image.frame.pitch();
  uint8_t* const kept = batch[image.plane] + int64_t{greater(kept_row, 0)} * image.plane_pitch();
  uint8_t* const carry = batch[image.carry];
  RowFilter<kStep> filter(*row++);
  Chunk next = load_unaligned(row);

  for (uint32_t step = 0, steps = rows + image.end_chunk() - 1; step < steps; ++step) {
    if (const uint32_t number = step - t; number < chunks) {
      Chunk own = next, above;
      next = load_unaligned(row + (number + 1) * kChunkBytes);
      TR_UNROLL
      for (uint32_t i = 0; i < kChunkWords; ++i) above.words[i] = t == 0 ? 0 : passed[~step & 1][i][t - 1];
      if (t == 0 && !is_first) above = reinterpret_cast<const Chunk*>(carry)[number];
      filter.undo(own, above);
      TR_UNROLL
      for (uint32_t i = 0; i < kChunkWords; ++i) passed[step & 1][i][t] = own.words[i];
      if (kept_row >= 0 && number >= first_kept) store(kept + (number - first_kept) * kChunkBytes, own);
      if (t == kBandRows - 1) store(carry + number * kChunkBytes, own);
    }
    __syncthreads();
  }
}

// The last row, down to the region's first, that needs none above it.
TR_DEVICE int32_t find_first_row(const Batch& batch, const ImageJob& image) {
  int32_t& first_row = shared_memory<Unfiltering>().first_row;
  if (threadIdx.x == 0) first_row = 0;
  __syncthreads();
  int32_t own = 0;
  for (int32_t y = threadIdx.x; y < image.region.bottom(); y += kBandRows) {
    const uint32_t filter = batch[image.rows][y * image.frame.pitch()];
    if (filter > kPaeth) batch.flag(image);
    if (filter <= kSub && y <= image.region.top) own = y;
  }
  atomicMax(&first_row, own);
  __syncthreads();
  return first_row;
}

__global__ void __launch_bounds__(kBandRows) unfilter(Batch batch) {
  const ImageJob image = batch.image(blockIdx.x);
  const int32_t first_row = find_first_row(batch, image), step = image.frame.bytes_of(1);
  for (int32_t top = first_row; top < image.region.bottom(); top += kBandRows) {
    if (step == 1) unfilter_band<1>(batch, image, top, top == first_row);
    if (step == 2) unfilter_band<2>(batch, image, top, top == first_row);
    if (step == 3) unfilter_band<3>(batch, image, top, top == first_row);
    if (step == 4) unfilter_band<4>(batch, image, top, top == first_row);
    if (step == 6) unfilter_band<6>(batch, image, top, top == first_row);
    if (step == 8) unfilter_band<8>(batch, image, top, top == first_row);
  }
}

}  // namespace

void unfilter_rows(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(unfilter, plan.images.count, kBandRows, sizeof(Unfiltering), stream, batch);
}

}  // namespace torch_rocal::png
