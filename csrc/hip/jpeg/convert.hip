// Upsamples the planes and converts them to pixels. A thread takes a quad, four pixels of a row, at a time: one word
// from a full-size plane, and one 16-byte store. Quads are numbered through the region, so narrow ones waste no lanes.
#include "common/jpeg/color.h"
#include "hip/jpeg/stages.h"

namespace torch_rocal::jpeg {
namespace {

constexpr uint32_t kThreads = 256;

struct Quad {
  int32_t values[kQuad];
};

TR_DEVICE Quad load_quad(const uint8_t* samples) {
  const uint32_t word = *reinterpret_cast<const uint32_t*>(samples);
  return {{int32_t(word & 255), int32_t((word >> 8) & 255), int32_t((word >> 16) & 255), int32_t(word >> 24)}};
}

// The two half-width samples under the quad at `x`, and one to each side.
TR_DEVICE Quad load_halves(const uint8_t* samples, const Plane& plane, int32_t row, int32_t x) {
  const uint8_t* at = samples + plane.place(row, x / 2);
  const int32_t room = plane.component.width - 1 - x / 2;
  return {{at[x == 0 ? 0 : -1], at[0], at[lesser(1, room)], at[lesser(2, room)]}};
}

TR_DEVICE Quad upsample(const uint8_t* samples, const Plane& plane, Upsampling upsampling, int32_t y, int32_t x) {
  const Component& component = plane.component;
  Quad out;
  if (upsampling == Upsampling::kNone) {
    out = load_quad(samples + plane.place(y, x));
  } else if (upsampling == Upsampling::kSmoothBoth) {
    Quad sums = load_halves(samples, plane, y >> 1, x);
    const Quad far = load_halves(samples, plane, far_row(component, y), x);
    TR_UNROLL
    for (int i = 0; i < kQuad; ++i) sums.values[i] = blend(sums.values[i], far.values[i]);
    TR_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      out.values[i] = smooth_twice(sums.values[1 + i / 2], sums.values[i / 2 + i % 2 * 2], i % 2);
    }
  } else if (upsampling == Upsampling::kSmoothAcross) {
    const Quad in = load_halves(samples, plane, y, x);
    TR_UNROLL
    for (int i = 0; i < kQuad; ++i)
      out.values[i] = smooth_once(in.values[1 + i / 2], in.values[i / 2 + i % 2 * 2], i % 2);
  } else if (upsampling == Upsampling::kSmoothDown) {
    const Quad near = load_quad(samples + plane.place(y >> 1, x));
    const Quad far = load_quad(samples + plane.place(far_row(component, y), x));
    TR_UNROLL
    for (int i = 0; i < kQuad; ++i) out.values[i] = smooth_once(near.values[i], far.values[i], y & 1);
  } else {
    TR_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const int32_t column = lesser((x + i) / component.stretch_across, component.width - 1);
      out.values[i] = samples[plane.place(y / component.stretch_down, column)];
    }
  }
  return out;
}

// The commonest kinds of file get a copy of the loop with their choices fixed.
enum class Kind { kYCbCr444, kYCbCr420, kAny };

template <Kind kKind>
TR_DEVICE void convert_tile(const Batch& batch, const ImageJob& image, uint32_t first, Mode mode) {
  constexpr int kPlanes = kKind == Kind::kAny ? kMaxComponents : 3;
  constexpr Upsampling kChroma = kKind == Kind::kYCbCr420 ? Upsampling::kSmoothBoth : Upsampling::kNone;
  const ColorSpace space = kKind == Kind::kAny ? image.color_space : ColorSpace::kYCbCr;
  const int count = kKind == Kind::kAny ? image.component_count : 3;
  const Rect region = image.region;
  Plane planes[kPlanes];
  TR_UNROLL
  for (int c = 0; c < kPlanes; ++c) planes[c] = image.planes[c];
  uint8_t* pixels = image.pixels.in(batch.pixels);

  const uint32_t row_quads = region.width / kQuad, end = lesser(first + kTileQuads, row_quads * region.height);
  uint32_t row = (first + threadIdx.x) / row_quads, column = (first + threadIdx.x) % row_quads;
  const uint32_t row_step = kThreads / row_quads, column_step = kThreads % row_quads;
  for (uint32_t number = first + threadIdx.x; number < end; number += kThreads) {
    Quad in[kMaxComponents] = {};
    TR_UNROLL
    for (int c = 0; c < kPlanes; ++c) {
      const Plane& plane = planes[c];
      const Upsampling how = kKind == Kind::kAny ? plane.component.upsampling : c == 0 ? Upsampling::kNone : kChroma;
      if (c < count) in[c] = upsample(batch[plane.samples], plane, how, region.top + row, region.left + column * kQuad);
    }
    Rgb out[kQuad];
    TR_UNROLL
    for (int i = 0; i < kQuad; ++i)
      out[i] = to_rgb(space, in[0].values[i], in[1].values[i], in[2].values[i], in[3].values[i]);
    if (mode == Mode::kGray) {
      reinterpret_cast<uint32_t*>(pixels)[number] =
          to_gray(out[0]) | to_gray(out[1]) << 8 | to_gray(out[2]) << 16 | to_gray(out[3]) << 24;
    } else {
      reinterpret_cast<uint4*>(pixels)[number] = {pack(out[0], mode), pack(out[1], mode), pack(out[2], mode),
                                                  pack(out[3], mode)};
    }
    column += column_step;
    row += row_step + (column >= row_quads);
    if (column >= row_quads) column -= row_quads;
  }
}

__global__ void __launch_bounds__(kThreads) convert_kernel(Batch batch, Offset<Task> tasks, Mode mode) {
  const Task task = batch.task(tasks);
  const ImageJob& image = batch.image(task.job);
  const Upsampling chroma = image.planes[1].component.upsampling;
  const bool plain = image.color_space == ColorSpace::kYCbCr && image.planes[2].component.upsampling == chroma &&
                     image.planes[0].component.upsampling == Upsampling::kNone;
  if (plain && chroma == Upsampling::kNone) {
    convert_tile<Kind::kYCbCr444>(batch, image, task.y, mode);
  } else if (plain && chroma == Upsampling::kSmoothBoth) {
    convert_tile<Kind::kYCbCr420>(batch, image, task.y, mode);
  } else {
    convert_tile<Kind::kAny>(batch, image, task.y, mode);
  }
}

}  // namespace

void convert_pixels(const Plan& plan, const Batch& batch, hipStream_t stream) {
  launch(convert_kernel, plan.quad_tasks.count, kThreads, 0, stream, batch, plan.quad_tasks.items, plan.mode);
}

}  // namespace torch_rocal::jpeg
