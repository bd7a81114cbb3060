// Makes the planes that a decoder would reconstruct. The threads first convert a tile's strips into shared memory.
// Then each takes one block through the DCT, the quantisation and the IDCT in registers. A column of the tile has two
// blocks of luminance and, below them, its MCU's block of Cb (on the left) or of Cr, so no wave mixes the two tables.
#include "hip/compress/strips.h"

namespace torch_rocal::compress {
namespace {

template <int kChannels>
constexpr int kColumnBlocks = kChannels == 1 ? 2 : 3;

struct alignas(16) Shared {
  Quantizer quantizers[kStepTables * kBlockSize];
  Octet rows[kMcuSide + kBlockSide][kTileColumns];
};

template <int kChannels>
TR_DEVICE void convert_strip(const ImageJob& image, const uint8_t* source, Column column, int32_t number,
                             Shared& shared) {
  const int32_t chroma_row = column.mcu_y * kTileStrips + number, at = threadIdx.x % kTileColumns;
  Strip<kChannels> strip;
  strip.load(image, source, image.upper_row(chroma_row), column.left());
  const auto pixel = [&](int y, int x) {
    const int32_t* samples = strip.samples[y][x];
    return Rgb{samples[0], samples[1 % kChannels], samples[2 % kChannels]};
  };

  const auto luminance = [&](int y) {
    return Octet::of([&](int x) { return kChannels == 1 ? uint32_t(pixel(y, x).red) : jpeg::to_gray(pixel(y, x)); });
  };
  const Octet lower = luminance(1);
  shared.rows[2 * number][at] = chroma_row < image.chroma_height() ? luminance(0) : lower;
  shared.rows[2 * number + 1][at] = lower;

  TR_UNROLL
  for (int c = 0; c < kChannels - 1; ++c) {
    const auto chroma = [&](int y, int x) { return c == 0 ? to_cb(pixel(y, x)) : to_cr(pixel(y, x)); };
    const auto mean = [&](int i) {
      return downsample(chroma(0, 2 * i) + chroma(0, 2 * i + 1) + chroma(1, 2 * i) + chroma(1, 2 * i + 1), i % 2);
    };
    shared.rows[kMcuSide + number][at - column.side + c].words[column.side] =
        word_of(mean(0), mean(1), mean(2), mean(3));
  }
}

TR_DEVICE void transform_block(const Octet (*rows)[kTileColumns], const Quantizer* quantizers, uint8_t* samples,
                               int32_t pitch) {
  uint32_t block[kBlockSize];
  TR_UNROLL
  for (int y = 0; y < kBlockSide; ++y) {
    const Octet row = rows[y][threadIdx.x % kTileColumns];
    TR_UNROLL
    for (int x = 0; x < kBlockSide; ++x) block[y * kBlockSide + x] = row[x];
    dct_pass<1, kDctRowShift, int32_t>(block + y * kBlockSide);
  }

  TR_UNROLL
  for (int x = 0; x < kBlockSide; ++x) {
    dct_pass<kBlockSide, kDctColumnShift, int32_t>(block + x);
    if (x == 0) block[0] -= kDcOfLevelShift;
    TR_UNROLL
    for (int i = x; i < kBlockSize; i += kBlockSide) block[i] = quantizers[i].round(block[i]);
    jpeg::idct_pass<kBlockSide>(block + x, jpeg::kColumnBias);
    TR_UNROLL
    for (int i = x; i < kBlockSize; i += kBlockSide) block[i] = uint32_t(int32_t(block[i]) >> jpeg::kColumnShift);
  }

  TR_UNROLL
  for (int y = 0; y < kBlockSide; ++y) {
    uint32_t* values = block + y * kBlockSide;
    jpeg::idct_pass<1>(values, jpeg::kRowBias);
    Octet::of([&](int x) { return clamp(int32_t(values[x]) >> jpeg::kRowShift, 0, 255); }).store(samples + y * pitch);
  }
}

template <int kChannels>
__global__ void __launch_bounds__(kColumnBlocks<kChannels>* kTileColumns)
    quantize_kernel(Plan plan, uint8_t* workspace, const uint8_t* source) {
  const Task task = plan.tile_tasks.items.in(workspace)[blockIdx.x];
  const ImageJob image = plan.images.items.in(workspace)[task.job];
  if (image.quality == kUnchanged) return;
  auto& shared = shared_memory<Shared>();
  const Column column = Column::of(image, task);
  const int32_t level = threadIdx.x / kTileColumns;
  const bool active = column.mcu_y < image.mcus_down();

  if (threadIdx.x < kStepTables * kBlockSize) {
    shared.quantizers[threadIdx.x] = Quantizer::of(plan.base_steps.in(workspace)[threadIdx.x], image.quality);
  }
  TR_NO_UNROLL
  for (int32_t number = level; active && number < kTileStrips; number += kColumnBlocks<kChannels>) {
    convert_strip<kChannels>(image, source, column, number, shared);
  }
  __syncthreads();
  if (!active) return;

  const bool chroma = level == 2;
  const int32_t component = chroma ? 1 + column.side : 0, pitch = image.pitch(component);
  const int32_t top = (chroma ? column.mcu_y : 2 * column.mcu_y + level) * kBlockSide;
  const int32_t left = chroma ? column.mcu_x * kBlockSide : column.left();
  transform_block(shared.rows + level * kBlockSide, shared.quantizers + chroma * kBlockSize,
                  image.planes.in(workspace) + image.plane_start(component) + top * pitch + left, pitch);
}

template <int kChannels>
void launch_for(const Plan& plan, uint8_t* workspace, const uint8_t* source, hipStream_t stream) {
  constexpr int kThreads = kColumnBlocks<kChannels> * kTileColumns;
  static_assert(kThreads >= kStepTables * kBlockSize);
  launch(quantize_kernel<kChannels>, plan.tile_tasks.count, kThreads, sizeof(Shared), stream, plan, workspace, source);
}

}  // namespace

void quantize_tiles(const Plan& plan, uint8_t* workspace, const uint8_t* source, hipStream_t stream) {
  (plan.channels == 1 ? launch_for<1> : launch_for<3>)(plan, workspace, source, stream);
}

}  // namespace torch_rocal::compress
