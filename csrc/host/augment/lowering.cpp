// Each function's comment lists its arguments. Levels count to 255 whatever the image's type, and a seed is in [0, 1).
#include <cmath>

#include "common/augment/noise.h"
#include "host/augment/operations.h"

namespace torch_rocal::augment {
namespace {

constexpr double kDegrees = 3.14159265358979323846 / 180;

double from_levels(double levels, const Step& step) { return levels * step.white / 255; }

void seed(Step& step, double uniform, int32_t frame = 0) {
  step.seed = hash(uint32_t(clamp(uniform, 0., 1.) * UINT32_MAX), frame);
}

// As torch does to the numbers that it combines a tensor with.
void round_numbers(Step& step, const Context& context) {
  with_type(context.type, [&](auto type) {
    for (float& number : step.numbers) number = type.of(number).get();
  });
}

// Values

// A factor.
template <Type kType>
bool cast(Arguments a, Context& context, Step& step) {
  const Type before = context.type;
  context.type = kType;
  step.white = white_in(kType);
  const bool is_exact = a[0] == 1 && (before == kType || before == Type::kUint8 || kType == Type::kFloat32);
  return !is_exact && make(step, context, Op::kLinear, kCast, {a[0], a[0], a[0]});
}

template <Type kType>
bool round_to_levels(Arguments, Context& context, Step& step) {
  context.type = kType;
  step.white = white_in(context.type);
  return make(step, context, Op::kLinear, kClamped, {1, 1, 1});
}

// A factor for each channel.
bool scale(Arguments a, Context& context, Step& step) {
  return make(step, context, Op::kLinear, kCast, {a[0], a[1], a[2]});
}

// The count of values in the call's data, which has one for each level of each channel.
bool by_table(Arguments a, Context& context, Step& step) {
  const int count = context.channels * kLevels;
  const auto is_level = [](float value) { return value >= 0 && value < kLevels && value == std::floor(value); };
  const bool is_8_bit = context.type == Type::kUint8;
  require(a[0] == count && (!is_8_bit || std::all_of(context.data, context.data + count, is_level)),
          "a table must have a value for each level");
  make(step, context, Op::kLookUp, is_8_bit ? kExact : kCast);
  step.table = {{}, add_table(context, context.data, count), context.channels == 1 ? 0u : kLevels};
  return true;
}

// Three means and three deviations.
bool normalize(Arguments a, Context& context, Step& step) {
  require(!has_levels(context.type), "only floating-point images can be normalised");
  make(step, context, Op::kNormalize, kCast, {a[0], a[1], a[2], a[3], a[4], a[5]});
  round_numbers(step, context);
  return true;
}

// Colours

// A factor, for these four.
bool brightness(Arguments a, Context& context, Step& step) {
  return make(step, context, Op::kLinear, kClampedDown, {a[0], a[0], a[0]});
}

bool contrast(Arguments a, Context& context, Step& step) {
  return make(step, context, Op::kContrast, kClampedDown, {a[0], a[0], a[0]});
}

bool saturation(Arguments a, Context& context, Step& step) {
  return context.channels > 1 && make(step, context, Op::kSaturation, kClampedDown, {a[0], 1 - a[0]});
}

bool sharpness(Arguments a, Context& context, Step& step) {
  if (lesser(context.size.height, context.size.width) <= 2) return false;
  make(step, context, Op::kSharpen, kClampedDown);
  const auto ones = uint32_t(context.weights.size());
  context.weights.insert(context.weights.end(), 3, 1.f);
  step.filter = {{3, 3}, {ones, ones}, false, float(a[0])};
  return true;
}

double sixths(double turns) { return 6 * (turns - std::floor(turns)); }

// What torchvision's way from levels to [0, 1] and back multiplies by.
double round_trip(const Context& context) { return context.type == Type::kUint8 ? kToLevels / 255. : 1; }

// Turns.
bool hue(Arguments a, Context& context, Step& step) {
  return context.channels > 1 && make(step, context, Op::kHsv, kClampedDown, {sixths(a[0]), 1, round_trip(context)});
}

// Degrees of hue, a factor on the saturation, and then a factor and levels to add.
bool twist(Arguments a, Context& context, Step& step) {
  return make(step, context, Op::kHsv, kClamped, {sixths(a[0] / 360), a[1], a[2], from_levels(a[3], step)});
}

// A factor, and the levels to add to each channel.
bool linear(Arguments a, Context& context, Step& step) {
  return make(step, context, Op::kLinear, kClamped,
              {a[0], a[0], a[0], from_levels(a[1], step), from_levels(a[2], step), from_levels(a[3], step)});
}

// The exponent and a gain.
bool gamma(Arguments a, Context& context, Step& step) {
  const Finish finish = a[1] != 1 || context.type == Type::kUint8 ? kClampedDown : kCast;
  return make(step, context, Op::kGamma, finish, {a[0], a[1] * step.white * round_trip(context)});
}

// Bits.
bool posterize(Arguments a, Context& context, Step& step) {
  const double steps = 1 << integer(a[0], 0, 8, context, "a count of bits");
  return make(step, context, Op::kPosterize, kExact,
              {has_levels(context.type) ? steps / (white_in(context.type) + 1) : steps, steps - 1});
}

Finish exact_for_levels(const Context& context) { return has_levels(context.type) ? kExact : kCast; }

// A threshold, on the image's own scale.
bool solarize(Arguments a, Context& context, Step& step) {
  make(step, context, Op::kSolarize, exact_for_levels(context), {a[0]});
  if (!has_levels(context.type)) round_numbers(step, context);
  return true;
}

bool invert(Arguments, Context& context, Step& step) {
  return make(step, context, Op::kLinear, exact_for_levels(context), {-1, -1, -1, step.white, step.white, step.white});
}

bool autocontrast(Arguments, Context& context, Step& step) {
  return make(step, context, Op::kAutocontrast, kClampedDown);
}

bool equalize(Arguments, Context& context, Step& step) {
  return make(step, context, Op::kEqualize, exact_for_levels(context), {from_levels(1, step)});
}

// How many channels the result has.
bool gray(Arguments a, Context& context, Step& step) {
  const bool is_gray = context.channels == 1;
  context.channels = a[0] == 1 ? 1 : kChannels;
  return !is_gray && make(step, context, Op::kGray, context.type == Type::kUint8 ? kClampedDown : kCast);
}

// For each channel, the one that it comes from.
bool permute(Arguments a, Context& context, Step& step) {
  return context.channels > 1 && make(step, context, Op::kPermute, kExact, {a[0], a[1], a[2]});
}

// Composites. A box is its top, left, height and width.

bool in_box(Arguments a, Context& context, Step& step, Op op) {
  make(step, context, op, kCast);
  const auto index = [&](int i) { return integer(a[i], -kMaxPixels, kMaxPixels, context, "a box"); };
  step.region = {{index(0), index(1), index(2), index(3)}, {float(a[4]), float(a[5]), float(a[6])}};
  return step.region.box.height > 0 && step.region.box.width > 0;
}

// A box, and a value for each channel.
bool erase(Arguments a, Context& context, Step& step) { return in_box(a, context, step, Op::kErase); }

// A box and a seed.
bool erase_with_noise(Arguments a, Context& context, Step& step) {
  seed(step, a[4]);
  return in_box(a, context, step, Op::kEraseWithNoise);
}

// The count of values in the call's data, and the box that they fill, a channel after the other.
bool patch(Arguments a, Context& context, Step& step) {
  if (!in_box(a + 1, context, step, Op::kPatch)) return false;
  const Rect box = step.region.box;
  const int64_t area = int64_t{box.height} * box.width;
  require(a[0] == double(area * context.channels), "a patch must fill its box");
  step.table = {box, add_table(context, context.data, int64_t(a[0])), context.channels == 1 ? 0 : uint32_t(area)};
  return true;
}

// A box.
bool paste(Arguments a, Context& context, Step& step) { return in_box(a, context, step, Op::kPaste); }

// The image's weight and the other's.
bool blend(Arguments a, Context& context, Step& step) {
  return make(step, context, Op::kBlend, kRounded, {a[0], a[1]});
}

// Effects. Noise and weather change from one frame of a clip to the next; fog stays.

// A strength.
bool vignette(Arguments a, Context& context, Step& step) {
  const auto [height, width] = context.size;
  const double side = double(greater(height, width));
  return make(step, context, Op::kVignette, kClamped, {-a[0] / (side * side), (height - 1) / 2., (width - 1) / 2.});
}

// A seed, the mean and the deviation as shares of white, and whether to clamp.
bool gaussian_noise(Arguments a, Context& context, Step& step) {
  seed(step, a[0], context.frame);
  return make(step, context, Op::kGaussianNoise, a[3] ? kClampedDown : kCast, {a[1] * step.white, a[2] * step.white});
}

// A seed, and the largest magnitude.
bool uniform_noise(Arguments a, Context& context, Step& step) {
  seed(step, a[0]);
  return make(step, context, Op::kUniformNoise, kCast, {a[1]});
}

// A seed, the share of pixels to replace, the share of those that are salt, and both values as shares of white.
bool salt_and_pepper(Arguments a, Context& context, Step& step) {
  seed(step, a[0], context.frame);
  return make(step, context, Op::kSaltAndPepper, kRounded, {a[1], a[1] * a[2], a[3] * step.white, a[4] * step.white});
}

// A seed, and flakes for each hundred pixels.
bool snow(Arguments a, Context& context, Step& step) {
  seed(step, a[0], context.frame);
  return make(step, context, Op::kSnow, kClamped, {a[1] / 100 * kSnowCell * kSnowCell});
}

// A seed, streaks for each 250 pixels, their height and width, their slant in degrees, and the layer's opacity.
bool rain(Arguments a, Context& context, Step& step) {
  constexpr double kStreakLevel = 200;
  seed(step, a[0], context.frame);
  const double height = integer(a[2], 1, kMaxPixels, context, "a streak's height");
  const double width = integer(a[3], 1, kMaxPixels, context, "a streak's width");
  return make(
      step, context, Op::kRain, kClamped,
      {a[1] / 250 * height * width, height, width, std::tan(a[4] * kDegrees), a[5], from_levels(kStreakLevel, step)});
}

// A seed, the mean density, and how far the result turns grey.
bool fog(Arguments a, Context& context, Step& step) {
  constexpr double kFogLevel = 230;
  seed(step, a[0]);
  const double side = double(greater(context.size.height, context.size.width));
  return make(step, context, Op::kFog, kClamped, {a[1], a[2], 1 / side, from_levels(kFogLevel, step)});
}

// Filters

// `weight(axis, distance)` must not grow with the distance. Taps too light to change a float are left out.
template <class Weight>
bool convolve(Arguments sides, Context& context, Step& step, bool reflects, Weight weight) {
  constexpr double kLightest = 0x1p-26, kLongest = 1 << 12;
  make(step, context, Op::kConvolve, kRounded);
  step.filter.reflects = reflects;
  for (int axis : {kDown, kAcross}) {
    const int32_t most = integer(sides[axis], 1, kLongest, context, "a kernel size") / 2;
    thread_local std::vector<double> half;
    half.assign(1, 1);
    double total = 1;
    for (double next; int32_t(half.size()) <= most && (next = weight(axis, double(half.size()))) >= kLightest;) {
      half.push_back(next);
      total += 2 * next;
    }
    const auto radius = int32_t(half.size()) - 1;
    step.filter.taps[axis] = 2 * radius + 1;
    step.filter.weights[axis] = uint32_t(context.weights.size());
    for (int32_t i = -radius; i <= radius; ++i) context.weights.push_back(float(half[std::abs(i)] / total));
  }
  return true;
}

// The kernel's height and width, and the deviation down and across.
bool gaussian_blur(Arguments a, Context& context, Step& step) {
  return convolve(a, context, step, true, [&](int axis, double distance) {
    return std::exp(-distance * distance / (2 * a[2 + axis] * a[2 + axis]));
  });
}

// The kernel's height and width.
bool box_blur(Arguments a, Context& context, Step& step) {
  return convolve(a, context, step, false, [](int, double) { return 1.; });
}

// Warps. The first six arguments of these four are an `Interpolation`, a `Border`, three fills, and one for `project`.

template <Op kOp>
bool warp(Arguments a, Context& context, Step& step) {
  const auto interpolation = Interpolation(integer(a[0], 0, 2, context, "an interpolation"));
  make(step, context, kOp,
       interpolation == Interpolation::kBicubic && context.type == Type::kUint8 ? kClampedDown : kRounded);
  step.warp = {
      {}, interpolation, Border(integer(a[1], 0, 2, context, "a border")), {float(a[2]), float(a[3]), float(a[4])}};
  std::copy(a + kMapStart, a + kMaxArguments, step.warp.map);
  return true;
}

// Then a matrix from the output to the source, by rows. The sixth argument is where its places count from, as a share
// of each image's sides.
bool project(Arguments a, Context& context, Step& step) {
  if (a[0] >= kAsPillow) return project_as_pillow(a, context, step);
  warp<Op::kProject>(a, context, step);
  const auto origin = [&](int64_t length) { return a[5] * double(length) - .5; };
  double matrix[9];
  std::copy(a + kMapStart, a + kMaxArguments, matrix);
  for (int i = 0; i < 3; ++i) {
    matrix[3 * i + 2] -= matrix[3 * i] * origin(context.size.width) + matrix[3 * i + 1] * origin(context.size.height);
  }
  for (int i = 0; i < 3; ++i) {
    matrix[i] += matrix[6 + i] * origin(context.source_size.width);
    matrix[3 + i] += matrix[6 + i] * origin(context.source_size.height);
  }
  const double scale = greater(std::abs(matrix[8]), greater(std::abs(matrix[6]), std::abs(matrix[7])));
  for (int i = 0; i < 9; ++i) step.warp.map[i] = float(matrix[i] / scale);
  return true;
}

// By how many percent each side shrinks.
bool pixelate(Arguments a, Context& context, Step& step) {
  make(step, context, Op::kPixelate, kRounded);
  const auto cells = [&](int64_t length) {
    return float(greater(std::floor(double(length) * (100 - a[0]) / 100), 1.));
  };
  step.warp = {{cells(context.size.height), cells(context.size.width)}, Interpolation::kBilinear, Border::kEdge, {}};
  return true;
}

// A seed, and the side of the square that a pixel comes from.
bool jitter(Arguments a, Context& context, Step& step) {
  seed(step, a[0], context.frame);
  make(step, context, Op::kJitter, kExact);
  step.warp = {{float(a[1])}, Interpolation::kNearest, Border::kEdge, {}};
  return true;
}

Operation by_level(Lowering lower, std::optional<Type> type = {}) { return {lower, false, true, type}; }

}  // namespace

const Operation* operation_named(std::string_view name) {
  // Never destroyed, since lanes may outlive `main`.
  static const auto& pillows = *new Operations(pillow_operations());
  static const auto& own = *new Operations{
      {"uint8", by_level(cast<Type::kUint8>, Type::kUint8)},
      {"float16", by_level(cast<Type::kFloat16>, Type::kFloat16)},
      {"bfloat16", by_level(cast<Type::kBfloat16>, Type::kBfloat16)},
      {"float32", by_level(cast<Type::kFloat32>, Type::kFloat32)},
      {"uint16", by_level(cast<Type::kUint16>, Type::kUint16)},
      {"round_to_levels", by_level(round_to_levels<Type::kUint8>, Type::kUint8)},
      {"round_to_uint16", by_level(round_to_levels<Type::kUint16>, Type::kUint16)},
      {"by_table", with_data({by_table})},
      {"scale", by_level(scale)},
      {"normalize", by_level(normalize)},
      {"brightness", {brightness}},
      {"contrast", around(contrast)},
      {"saturation", {saturation}},
      {"sharpness", around(sharpness)},
      {"hue", {hue}},
      {"twist", {twist}},
      {"linear", {linear}},
      {"gamma", {gamma}},
      {"posterize", {posterize}},
      {"solarize", {solarize}},
      {"invert", {invert}},
      {"autocontrast", around(autocontrast)},
      {"equalize", around(equalize)},
      {"gray", {gray, false, false, {}, true}},
      {"permute", {permute}},
      {"erase", {erase}},
      {"erase_with_noise", {erase_with_noise}},
      {"patch", with_data({patch})},
      {"paste", {paste}},
      {"blend", {blend}},
      {"vignette", {vignette}},
      {"gaussian_noise", {gaussian_noise}},
      {"uniform_noise", {uniform_noise}},
      {"salt_and_pepper", {salt_and_pepper}},
      {"snow", {snow}},
      {"rain", {rain}},
      {"fog", {fog}},
      {"gaussian_blur", around(gaussian_blur)},
      {"box_blur", around(box_blur)},
      {"project", around(project)},
      {"displace", around(warp<Op::kDisplace>)},
      {"fisheye", around(warp<Op::kFisheye>)},
      {"lens", around(warp<Op::kLens>)},
      {"pixelate", around(pixelate)},
      {"jitter", around(jitter)},
  };
  for (const Operations* operations : {&own, &pillows}) {
    if (const auto found = operations->find(name); found != operations->end()) return &found->second;
  }
  throw std::invalid_argument("unknown op \"" + std::string(name) + "\"");
}

const Operation* cast_to(Type type) {
  constexpr const char* kNames[] = {"uint8", "float16", "bfloat16", "float32", "round_to_uint16"};
  return operation_named(kNames[int(type)]);
}

}  // namespace torch_rocal::augment
