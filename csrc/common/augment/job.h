// Each image has a program of its own. The planner cuts it into stages, each of which reads an image once, through
// a warp or a filter if its first step is one, takes the pixels through its other steps in registers, and writes them.
#pragma once

#include "common/augment/samples.h"
#include "common/placement.h"

namespace torch_rocal::augment {

constexpr int kChannels = 3;  // In registers. An image with fewer repeats its last.
constexpr int kLevels = 256;
constexpr int kQuad = 4;             // Pixels in a row that one GPU thread makes.
constexpr int32_t kTileSide = 32;    // Of the square that a thread block makes at a time.
constexpr uint32_t kBlockTiles = 2;  // How many it makes in turn.

enum class Op : int32_t {
  // Warps.
  kProject,
  kDisplace,
  kFisheye,
  kLens,
  kPixelate,
  kJitter,
  // Filters.
  kConvolve,
  kSharpen,
  // Pillow's steps that read several pixels, or need double precision. They take only uint8.
  kPillowWarp,
  kReduce,
  kBoxPass,
  kKernel,
  kPillowHsv,
  // Steps that need a summary of the image that the stage reads.
  kContrast,
  kPillowContrast,
  kAutocontrast,
  kPillowAutocontrast,
  kEqualize,
  // Steps on each pixel by itself.
  kLinear,
  kNormalize,
  kGray,
  kSaturation,
  kPillowSaturation,
  kLookUp,
  kHsv,
  kGamma,
  kPosterize,
  kSolarize,
  kPermute,
  kVignette,
  kErase,
  kEraseWithNoise,
  kPatch,
  kPaste,
  kBlend,
  kGaussianNoise,
  kUniformNoise,
  kSaltAndPepper,
  kSnow,
  kRain,
  kFog,
};

// How a stage gets its pixels. Each has a kernel. A light stage is a plain one with only light steps, or none.
enum Family { kLight, kPlain, kWarp, kFilter, kPillow, kFamilies };

TR_INLINE constexpr Family family_of(Op op) {
  return op <= Op::kJitter ? kWarp : op <= Op::kSharpen ? kFilter : op <= Op::kPillowHsv ? kPillow : kPlain;
}
TR_INLINE constexpr bool is_light(Op op) { return op == Op::kLinear || op == Op::kNormalize; }
TR_INLINE constexpr bool needs_summary(Op op) { return op >= Op::kContrast && op <= Op::kEqualize; }
TR_INLINE constexpr bool needs_histogram(Op op) { return op == Op::kPillowAutocontrast || op == Op::kEqualize; }
TR_INLINE constexpr bool starts_stage(Op op) { return op <= Op::kEqualize; }
TR_INLINE constexpr bool changes_size(Op op) {
  return op == Op::kProject || op == Op::kPillowWarp || op == Op::kReduce;
}

enum class Rounding : int32_t { kNone, kDown, kNearest, kWrap, kFloat16, kBfloat16 };
enum class Interpolation : int32_t { kNearest, kBilinear, kBicubic };
// Beyond the source lies zero; or a fill that the image fades into as in torchvision; or its edge.
enum class Border : int32_t { kZero, kFill, kEdge };

struct WarpArguments {
  float map[9];  // Its places count from the first pixel's middle.
  Interpolation interpolation;
  Border border;
  float fill[kChannels];
};

struct FilterArguments {
  int32_t taps[2];
  uint32_t weights[2];  // Where each axis's begin in `Batch::weights`.
  int32_t reflects;     // Or else the edge repeats.
  float sharpness;
};

// How Pillow finds a pixel's place in the source. The first two are for the nearest pixel alone.
enum class Mapping : int32_t {
  kListed,  // The table has the source column of each column, and then the row of each row.
  kFixed,   // An affine map in 16.16 bits.
  kPerspective,
  kQuadrilateral,
};

struct PillowWarpArguments {
  Mapping mapping;
  Interpolation interpolation;
  uint32_t table;  // In `Batch::weights`. For the last two mappings, the bits of eight doubles.
  int32_t fixed[6];
  float fill[kChannels];
};

// A box along one axis, and the pixel beyond each of its ends. The weights have 24 bits.
struct BoxPassArguments {
  int32_t axis, radius;
  uint32_t inner, outer;
};

struct KernelArguments {
  uint32_t table;
  int32_t side;
  float offset;
  float own;  // The share of the image itself in the result.
};

// Values in `Batch::weights`.
struct TableArguments {
  Rect box;  // That a patch fills.
  uint32_t first, channel_stride;
};

struct ChannelArguments {
  float a[kChannels], b[kChannels];
};

struct BoxArguments {
  Rect box;
  float values[kChannels];
};

struct Step {
  Op op;
  // After the operation, values are held to [0, white] if it `clamps`, and rounded.
  int32_t clamps;
  Rounding rounding;
  float white;
  uint32_t seed;
  union {
    float numbers[6];
    ChannelArguments channels;
    BoxArguments region;
    WarpArguments warp;
    FilterArguments filter;
    PillowWarpArguments pillow_warp;
    BoxPassArguments box_pass;
    KernelArguments kernel;
    TableArguments table;
    uint32_t counts[2];
  };
};

// What is known of every quad, which lets it be moved in whole words.
enum class Arrangement : int32_t { kAny, kPlanar, kPlanarBackward, kThreeAPixel, kFourAPixel };

struct Image {
  uint8_t* origin;  // The first sample. Strides count in samples, and a channel's lie within 2^31 of its first.
  int64_t channel_stride;
  int32_t strides[2];
  int32_t height, width, channels;
  Type type;
  Arrangement arrangement;
};

struct Stage {
  Image source, output;
  Image other;  // What a blend, a paste or a displacement reads.
  uint32_t first_step, steps;
  uint32_t first_summary, summaries;  // One for each part of the image.
};

struct Totals {
  double brightness;
  float least[kChannels], most[kChannels];
};

struct Summary {
  Totals totals;
  uint32_t counts[kChannels][kLevels];
  uint8_t equalized[kChannels][kLevels];  // In a stage's first summary.
};

struct Batch {
  const Stage* stages;
  Step* steps;           // Those that need a summary get their arguments from it.
  const float* weights;  // And the other tables of steps.
  Summary* summaries;
};

struct Tasks {
  const Task* items;
  int64_t count;     // Of thread blocks.
  uint32_t repeats;  // Blocks in a row that share an item, as images of one size can. Each adds its number to `y`.

  TR_INLINE Task of(uint32_t block) const {
    Task task = items[block / repeats];
    task.y += block % repeats;
    return task;
  }
};

// One stage of each image that has any left. Every task's job is a stage.
struct Round {
  Tasks parts;             // y: the part of the source to summarise.
  Tasks wholes;            // Joins those.
  Tasks tiles[kFamilies];  // y: which `kBlockTiles` of the tiles, counted along the rows.
  int32_t most_taps;       // Of any filter, along either axis.
};

TR_INLINE uint32_t tiles_in(const Image& image) {
  return uint32_t(ceil_div(image.height, kTileSide)) * uint32_t(ceil_div(image.width, kTileSide));
}

}  // namespace torch_rocal::augment
