// One tensor of boxes, keypoints or values for each object, while it follows its image.
#pragma once

#include "host/plan/numbers.h"
#include "host/plan/warps.h"

namespace torch_rocal::plan {

enum class Kind : int64_t { kBoxes, kKeyPoints, kMask, kAreas, kVisibility, kPerObject, kLabels };
enum class BoxFormat : int64_t { kXyxy, kXywh, kCxcywh, kRotated };
// With `kSegmentations`, `address` has where each plane's packed segmentation starts and ends in the bytes at `extra`.
enum class Storage : int64_t { kHost, kDevice, kSegmentations, kFile };

constexpr int64_t kNoRows = -1, kNoPartner = -1;

// A target as it is given: a row of the table that _plan/targets.py makes. Its values are contiguous.
struct Stored {
  int64_t owner;  // Its sample, in rising order.
  const uint8_t* address;
  int64_t rows;           // Of its first dimension, or `kNoRows` if that does not count objects.
  int64_t height, width;  // Of the image that it describes, or zero.
  // For keypoints, each row's order in a mirror as int32, if they have sides. For rotated boxes, which rows are sane.
  const uint8_t* extra;
  Kind kind;
  Number number;
  int64_t row_values;  // For a mask, planes.
  int64_t value_bytes;
  BoxFormat format;
  int64_t clamping;  // Zero is none.
  int64_t named;     // A bit for each `labels_getter` that returned it.
  int64_t partner;   // Among its sample's targets: keypoints' visibility and the other way round, or areas' boxes.
  int64_t is_skeleton;
  Storage storage;

  // With `kFile`: its number among the job's masks.
  int64_t file() const { return reinterpret_cast<intptr_t>(address); }
};

// As in torchvision, arithmetic is in single precision unless the type is double, and each step rounds to the type.
class Target {
 public:
  explicit Target(const Stored& stored);

  const Stored& stored;
  std::vector<uint8_t> alive;  // By row. The values of the others stay until the end.
  Number number;
  BoxFormat format;
  int64_t clamping;
  bool is_changed = false, is_mirrored = false;
  std::vector<uint8_t> is_estimate;  // For areas, which the count of a mask's pixels would replace.

  int64_t count() const;
  bool has_upright_boxes() const { return stored.kind == Kind::kBoxes && format != BoxFormat::kRotated; }
  // Reads the values, if it has any that steps change. The methods below need that.
  void load(const Target* partner, Size size);

  void follow(const Move& move, Size before, const Unwarp* unwarp);
  void cast(Number to);
  void convert(BoxFormat to);
  void clamp(Size size);
  Corners corners(int64_t row) const;
  // As the difference of two values would be rounded.
  double narrow(double value) const { return number == Number::kFloat64 ? value : float(value); }
  void clear(int64_t row) { std::fill_n(&values_[4 * row], 4, 0); }
  bool is_sane(int64_t row, Size size, double min_size, double min_area) const;
  bool is_inside(int64_t row, Size size) const;

  int64_t row_bytes() const;
  // Writes the rows that are alive.
  void write(uint8_t* to) const;

 private:
  void follow_boxes(const Move& move, Size before, const Unwarp* unwarp);
  void follow_points(const Move& move, Size before, const Unwarp* unwarp);
  void follow_areas(const Move& move, Size before, const Unwarp* unwarp);
  Corners to_corners(int64_t row) const;
  void store_corners(int64_t row, Corners corners, bool is_wide);
  void store(int64_t at, double value) { values_[at] = narrow(rounded_to(number, narrow(value))); }
  void store_point(int64_t at, Point point);
  void settle(Size size);
  bool point_is_inside(int64_t at, Size size) const;

  bool is_loaded_ = false;
  std::vector<double> values_;  // A visibility follows a copy of its keypoints, since those may change by themselves.
  std::vector<double> flags_;   // A skeleton's visibility.
  std::vector<uint8_t> is_unlabelled_;
  std::vector<std::optional<Corners>> outlines_;  // Of areas' objects.
};

}  // namespace torch_rocal::plan
