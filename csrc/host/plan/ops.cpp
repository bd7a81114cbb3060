#include "host/plan/ops.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "host/errors.h"
#include "host/random.h"

namespace torch_rocal::plan {

// What an op sees while it runs.
struct Ops::Machine {
  const Subject& subject;
  const std::vector<Table>& tables;
  Targets* targets = nullptr;  // While they follow.
  const augment::Operation* step = nullptr;
  const double* in = nullptr;
  double* out = nullptr;
  size_t arguments = 0, results = 0;
  const float *data = nullptr, *data_end = nullptr;  // What is left of a recipe's.
  const Size start = size();

  Chain& image() const { return subject.image; }
  Size size() const { return image().format().size; }

  int64_t integer(size_t at) const { return std::abs(in[at]) < 0x1p62 ? int64_t(in[at]) : -(int64_t{1} << 62); }
  // Far enough from the limits to be added to another.
  int64_t length(size_t at) const { return clamp<int64_t>(integer(at), -(int64_t{1} << 60), int64_t{1} << 60); }
  int64_t below(size_t at, int64_t count) const {
    require(in[at] >= 0 && in[at] < double(count), "an op's argument is out of range");
    return int64_t(in[at]);
  }
  template <class Enum>
  Enum choice(size_t at, Enum last) const {
    return Enum(below(at, int64_t(last) + 1));
  }
  // A draw's first four arguments: which of the sample's keys, both halves of a salt, and the draw's number.
  Random random() const {
    const uint64_t salt = uint64_t(integer(1)) << 32 | uint64_t(integer(2));
    return {subject.keys[below(0, subject.key_count)] ^ salt, uint64_t(integer(3))};
  }
  // A height and a width.
  std::pair<int32_t, int32_t> sides(size_t at) const {
    check_size(image().sample(), length(at), length(at + 1));
    return {int32_t(in[at]), int32_t(in[at + 1])};
  }
  void give(const Rect& box) const { out[0] = box.top, out[1] = box.left, out[2] = box.height, out[3] = box.width; }
  Fill fill(size_t at) const { return {in[at], in[at + 1], in[at + 2]}; }

  // Like all ops on an image or its targets, a move has as its first argument whether this sample takes it.
  void move(const Move& move, const Sampling& sampling = {}, resample::Filter for_masks = {}, double mask_fill = 0) {
    if (targets != nullptr) targets->load();
    if (!in[0]) return;
    image().move(move, sampling);
    if (targets == nullptr) return;
    const int64_t on_host = ~move.warp.field + 1;  // The operand after a field is its copy there.
    const bool has_field = move.warp.field < 0 && on_host < subject.field_count;
    targets->follow({move, for_masks, mask_fill}, has_field ? subject.fields[on_host] : Field{});
  }

  template <class Function>
  void change(Kind kind, Function function) const {
    if (targets != nullptr && in[0]) targets->for_each(kind, function);
  }
};

namespace {

using M = Ops::Machine;
using resample::Filter;

// Draws

// Numbers that add up to one, from the symmetric Dirichlet distribution with that alpha.
void draw_shares(M& m) {
  require(m.in[4] > 0 && std::isfinite(m.in[4]), "alpha must be positive");
  Random random = m.random();
  double *first = m.out, *end = m.out + m.results, total = 0;
  std::generate(first, end, [&] { return random.log_gamma(m.in[4]); });
  const double largest = *std::max_element(first, end);
  std::for_each(first, end, [&](double& share) { total += share = std::exp(share - largest); });
  std::for_each(first, end, [&](double& share) { share /= total; });
}

void draw_permutation(M& m) {
  Random random = m.random();
  std::vector<std::pair<double, size_t>> order;
  for (size_t i = 0; i < m.results; ++i) order.emplace_back(random.uniform(), i);
  std::sort(order.begin(), order.end());
  for (size_t i = 0; i < m.results; ++i) m.out[i] = double(order[i].second);
}

// The image's size, the ranges of the area's share and of the ratio, and the count of tries.
template <Rect (*kDraw)(Random&, int32_t, int32_t, Range, Range, int64_t)>
void draw_box(M& m) {
  require(m.in[8] > 0 && m.in[9] > 0, "ratios must be positive");
  Random random = m.random();
  const auto [height, width] = m.sides(4);
  m.give(kDraw(random, height, width, {m.in[6], m.in[7]}, {m.in[8], m.in[9]}, m.integer(10)));
}

// The image's size and alpha.
void draw_paste(M& m) {
  require(m.in[6] > 0 && std::isfinite(m.in[6]), "alpha must be positive");
  Random random = m.random();
  const auto [height, width] = m.sides(4);
  m.give(draw_pasted_box(random, height, width, m.in[6]));
}

// A table and its row.
void look_up(M& m) {
  const Table& table = m.tables[m.below(0, m.tables.size())];
  require(int64_t(m.results) == table.columns, "a look-up must give a whole row");
  std::copy_n(table.values + m.below(1, table.rows) * table.columns, m.results, m.out);
}

// The image. Each comment leaves out the first argument.

Box box_at(const M& m, size_t at) { return {m.length(at), m.length(at + 1), m.length(at + 2), m.length(at + 3)}; }

// A box, a `Padding`, the masks' fill and the image's.
void pad(M& m) {
  const Move move{Move::kPad, box_at(m, 1), 0, m.choice(5, resample::Padding::kSymmetric), {}};
  m.move(move, {{}, 0, false, m.fill(7)}, {}, m.in[6]);
}

// An axis.
void flip(M& m) { m.move({Move::kFlip, {0, 0, m.size().height, m.size().width}, int(m.below(1, 2)), {}, {}}); }

// A size, the image's filter, the masks', a `Manner`, and maybe the part to show.
void resize(M& m) {
  Sampling sampling{m.choice(3, Filter::kCatmullRom), 0, false, {}, m.choice(5, resample::Manner::kTorch)};
  if (m.arguments >= 10) {
    require(sampling.filter > Filter::kNearest && sampling.filter <= Filter::kGaussian, "this filter takes no box");
    sampling.part = {float(m.in[6]), float(m.in[7]), float(m.in[8]), float(m.in[9])};
  }
  m.move({Move::kResize, {0, 0, m.length(1), m.length(2)}, 0, {}, {}}, sampling, m.choice(4, Filter::kCatmullRom));
}

// The size that the next step gives.
void reshape(M& m) {
  const auto [height, width] = m.sides(1);
  if (m.in[0]) m.image().reshape({height, width});
}

// A size, the kind, a field, the interpolation, whether it fades, the masks' fill, the image's, and nine parameters.
void warp(M& m) {
  Move move{
      Move::kWarp, {0, 0, m.length(1), m.length(2)}, 0, {}, {m.choice(3, Warp::kLens), {}, ImageId(m.integer(4))}};
  std::copy_n(m.in + 11, std::size(move.warp.map), move.warp.map);
  m.move(move, {{}, int(m.below(5, 2 * augment::kAsPillow)), m.in[6] != 0, m.fill(8)}, {}, m.in[7]);
}

// The other image, its shift, and the step's own arguments.
void add_step(M& m) {
  if (!m.in[0]) return;
  augment::Call call{m.step, {}};
  std::copy_n(m.in + 3, lesser<size_t>(m.arguments - 3, augment::kMaxArguments), call.arguments);
  if (m.step->takes_data) {
    require(m.arguments > 3, "a step lacks the count of its data");
    call.data = m.data, m.data += m.below(3, m.data_end - m.data + 1);
  }
  m.image().add(call, ImageId(m.integer(1)), int32_t(m.integer(2)));
}

// The arguments of "gaussian_blur" for each of two channels, each after those of "uniform_noise".
void make_field(M& m) {
  static const augment::Operation *noise = augment::operation_named("uniform_noise"),
                                  *blur = augment::operation_named("gaussian_blur");
  const auto steps = [](const double* a) {
    return std::vector<augment::Call>{{noise, {a[0], a[1]}}, {blur, {a[2], a[3], a[4], a[5]}}};
  };
  m.out[0] = m.in[0] ? m.image().make_field({steps(m.in + 1), steps(m.in + 7)}) : kNoImage;
}

// Targets

void follow(M& m) {
  m.targets = m.subject.targets;
  if (m.targets != nullptr) m.targets->start(m.size());
}

// Whether even the boxes that ask for no clamping get it.
void clamp_boxes(M& m) {
  m.change(Kind::kBoxes, [&](Target& boxes) {
    if (boxes.clamping || m.in[1]) boxes.clamp(m.size());
  });
}

// A format.
void convert_boxes(M& m) {
  m.change(Kind::kBoxes, [&](Target& boxes) {
    if (boxes.has_upright_boxes()) boxes.convert(m.choice(1, BoxFormat::kCxcywh));
  });
}

// A kind and a type.
void cast_coordinates(M& m) {
  m.change(m.choice(1, Kind::kKeyPoints), [&](Target& target) {
    if (target.format != BoxFormat::kRotated) target.cast(m.choice(2, Number::kFloat64));
  });
}

// A seed and the members of `IouCrop`. Gives the new size.
void iou_crop(M& m) {
  const IouCrop rule{m.in[2], m.in[3], m.in[4], m.in[5], m.integer(6), m.in + 7, int64_t(m.arguments - 7)};
  std::vector<int64_t> lost;
  if (m.targets != nullptr) m.targets->load();
  if (const auto box =
          m.targets && m.in[0] ? m.targets->draw_crop(uint64_t(m.in[1] * 0x1p53), rule, lost) : std::nullopt) {
    m.move({Move::kCrop, *box, 0, {}, {}});
    for (const int64_t row : lost) m.targets->the_only(Kind::kBoxes, "").clear(row);
  }
  m.out[0] = double(m.size().height), m.out[1] = double(m.size().width);
}

struct Definition {
  size_t arguments, results;  // At least.
  void (*run)(M&);
};

#define TR_FUNCTION(arguments, expression)                                \
  Definition {                                                            \
    arguments, 1, [](M& m) {                                              \
      [[maybe_unused]] const double x = m.in[0], y = m.in[arguments - 1]; \
      m.out[0] = expression;                                              \
    }                                                                     \
  }

const std::unordered_map<std::string_view, Definition>& definitions() {
  static const auto& all = *new std::unordered_map<std::string_view, Definition>{
      {"add", TR_FUNCTION(2, x + y)},
      {"subtract", TR_FUNCTION(2, x - y)},
      {"multiply", TR_FUNCTION(2, x * y)},
      {"divide", TR_FUNCTION(2, x / y)},
      {"power", TR_FUNCTION(2, std::pow(x, y))},
      {"minimum", TR_FUNCTION(2, lesser(x, y))},
      {"maximum", TR_FUNCTION(2, greater(x, y))},
      {"less", TR_FUNCTION(2, x < y)},
      {"at_most", TR_FUNCTION(2, x <= y)},
      {"equal", TR_FUNCTION(2, x == y)},
      {"where", TR_FUNCTION(3, x ? m.in[1] : y)},
      {"floor", TR_FUNCTION(1, std::floor(x))},
      {"trunc", TR_FUNCTION(1, std::trunc(x))},
      {"round", TR_FUNCTION(1, std::rint(x))},
      {"round_15", TR_FUNCTION(1, double(std::rint(x * 1e15L)) / 1e15)},  // To that many decimals.
      {"single", TR_FUNCTION(1, float(x))},
      {"sqrt", TR_FUNCTION(1, std::sqrt(x))},
      {"cos", TR_FUNCTION(1, std::cos(x))},
      {"sin", TR_FUNCTION(1, std::sin(x))},
      {"tan", TR_FUNCTION(1, std::tan(x))},
      {"atan", TR_FUNCTION(1, std::atan(x))},
      {"by_channel", TR_FUNCTION(1, m.in[lesser<size_t>(m.subject.plane, m.arguments - 1)])},
      {"sample", {0, 1, [](M& m) { m.out[0] = double(m.image().sample()); }}},
      {"source_height", {0, 1, [](M& m) { m.out[0] = double(m.start.height); }}},
      {"source_width", {0, 1, [](M& m) { m.out[0] = double(m.start.width); }}},
      {"look_up", {2, 1, look_up}},
      {"report", {0, 0, [](M&) {}}},

      {"draw",
       {4, 1, [](M& m) { std::generate_n(m.out, m.results, [r = m.random()]() mutable { return r.uniform(); }); }}},
      {"draw_shares", {5, 1, draw_shares}},
      {"draw_permutation", {4, 1, draw_permutation}},
      {"draw_crop_box", {11, 4, draw_box<draw_crop_box>}},
      {"draw_erased_box", {11, 4, draw_box<draw_erased_box>}},
      {"draw_pasted_box", {7, 4, draw_paste}},

      {"crop", {5, 0, [](M& m) { m.move({Move::kCrop, box_at(m, 1), 0, {}, {}}); }}},
      {"pad", {10, 0, pad}},
      {"flip", {2, 0, flip}},
      {"resize", {6, 0, resize}},
      {"reshape", {3, 0, reshape}},
      {"warp", {20, 0, warp}},
      {"compress", {2, 0, [](M& m) { m.in[0] ? m.image().compress(int32_t(m.integer(1))) : void(); }}},
      {"make_field", {13, 1, make_field}},
      {"keep", {0, 1, [](M& m) { m.out[0] = m.image().keep(); }}},
      {"go_back", {1, 0, [](M& m) { m.image().go_back(ImageId(m.integer(0))); }}},

      {"follow", {0, 0, follow}},
      {"stop_following", {0, 0, [](M& m) { m.targets = nullptr; }}},
      {"convert_boxes", {2, 0, convert_boxes}},
      {"clamp_boxes", {2, 0, clamp_boxes}},
      {"set_clamping", {2, 0, [](M& m) { m.change(Kind::kBoxes, [&](Target& t) { t.clamping = m.integer(1); }); }}},
      {"clamp_points", {1, 0, [](M& m) { m.change(Kind::kKeyPoints, [&](Target& t) { t.clamp(m.size()); }); }}},
      {"cast_coordinates", {3, 0, cast_coordinates}},
      {"sanitize_boxes",
       {4, 0,
        [](M& m) { m.targets&& m.in[0] ? m.targets->sanitize_boxes(m.below(1, 63), m.in[2], m.in[3]) : void(); }}},
      {"sanitize_points",
       {2, 0, [](M& m) { m.targets&& m.in[0] ? m.targets->sanitize_points(m.below(1, 63)) : void(); }}},
      {"iou_crop", {8, 2, iou_crop}},
  };
  return all;
}

// Each has the least counts of arguments and results that it needs.
std::vector<Ops::Op> ops_named(std::string_view names) {
  std::vector<Ops::Op> ops;
  for (size_t start = 0, end; start < names.size(); start = end + 1) {
    end = lesser(names.find(' ', start), names.size());
    const std::string_view name = names.substr(start, end - start);
    const auto found = definitions().find(name);
    const augment::Operation* step = found == definitions().end() ? augment::operation_named(name) : nullptr;
    const Definition definition = step ? Definition{3, 0, add_step} : found->second;
    ops.push_back({definition.run, step, uint32_t(definition.arguments), uint32_t(definition.results)});
  }
  return ops;
}

}  // namespace

Ops::Ops(std::string_view names, const int64_t* code, size_t code_length, std::vector<double> constants,
         std::vector<Table> tables)
    : constants_(std::move(constants)), tables_(std::move(tables)) {
  constexpr int64_t kMostResults = 1 << 20;
  const int64_t* const code_end = code + code_length;
  for (const Op& definition : ops_named(names)) {
    require(code_end - code >= 2 && code[0] >= int64_t(definition.results) && code[0] <= kMostResults &&
                code[1] >= int64_t(definition.arguments) && code[1] <= code_end - code - 2,
            "an op lacks results or arguments");
    const Op op{definition.run, definition.step, uint32_t(code[1]), uint32_t(code[0])};
    code += 2;
    for (const int64_t* end = code + op.arguments; code != end; ++code) {
      require(*code < 0 ? size_t(~*code) < constants_.size() : size_t(*code) < results_,
              "an op reads what is not there");
      arguments_.push_back(uint32_t(*code < 0 ? ~*code : constants_.size() + *code));
    }
    results_ += op.results, most_arguments_ = greater<size_t>(most_arguments_, op.arguments);
    ops_.push_back(op);
  }
  require(code == code_end, "there is code for more ops than have names");
}

std::span<const double> Ops::run(const Subject& subject) const {
  thread_local std::vector<double> own_registers, own_arguments;
  own_registers.resize(constants_.size() + results_);
  own_arguments.resize(most_arguments_);
  // Each use of a `thread_local` is a call, which would take longer than most ops.
  double *const registers = own_registers.data(), *const arguments = own_arguments.data();
  Machine machine{subject, tables_};
  machine.in = arguments, machine.out = std::copy(constants_.begin(), constants_.end(), registers);
  const uint32_t* place = arguments_.data();
  for (const Op& op : ops_) {
    for (size_t i = 0; i < op.arguments; ++i) arguments[i] = registers[*place++];
    machine.step = op.step, machine.arguments = op.arguments, machine.results = op.results;
    op.run(machine);
    machine.out += op.results;
  }
  return {arguments, machine.arguments};
}

Replayer::Replayer(const Recipes& recipes) : recipes_(recipes), kinds_(ops_named(recipes.names)) {}

void Replayer::run(int64_t number, Chain& image) const {
  require(number >= 0 && number < recipes_.count, "an image has no recipe");
  const Recipes::Entry& entry = recipes_.entries[number];
  require(entry.start >= 0 && entry.start <= entry.end && entry.end <= recipes_.number_count && entry.data >= 0 &&
              entry.data <= recipes_.data_count,
          "a recipe lies outside its arrays");
  const Subject subject{image, 0, nullptr, 0, nullptr, nullptr, 0};
  const std::vector<Table> no_tables;
  Ops::Machine machine{subject, no_tables};
  machine.data = recipes_.data + entry.data, machine.data_end = recipes_.data + recipes_.data_count;
  for (const double *at = recipes_.numbers + entry.start, *end = recipes_.numbers + entry.end; at != end;) {
    require(end - at >= 2, "an op is cut short");
    machine.in = at;
    const Ops::Op& op = kinds_[machine.below(0, kinds_.size())];
    machine.arguments = machine.below(1, end - at - 1);
    require(machine.arguments >= op.arguments && op.results == 0, "an op lacks results or arguments");
    machine.step = op.step, machine.in = at + 2;
    op.run(machine);
    at += 2 + machine.arguments;
  }
}

}  // namespace torch_rocal::plan
