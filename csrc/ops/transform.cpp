// The operators that apply ops to a batch which has pixels. `_plan/running.py` calls them.
//
// All start with the same arguments: the ops and their tables, each sample's keys, a table of `Stored` targets, and the
// batches that ops read, each ragged one followed by its layout.
#include "ops/column.h"
#include "ops/targets.h"

namespace torch_rocal::plan {
namespace {

#define TR_SHARED_SCHEMA \
  "str names, int[] code, float[] constants, Tensor[] tables, Tensor? keys, Tensor? targets, Tensor[] operands"
#define TR_SHARED_PARAMETERS                                                                               \
  std::string names, std::vector<int64_t> code, std::vector<double> constants, std::vector<Tensor> tables, \
      std::optional<Tensor> keys, std::optional<Tensor> targets, std::vector<Tensor> operands
#define TR_SHARED_ARGUMENTS names, code, std::move(constants), tables, keys, targets, operands

class Application {
 public:
  Application(const std::string& names, const std::vector<int64_t>& code, std::vector<double> constants,
              std::vector<Tensor>& tables, std::optional<Tensor>& keys, const std::optional<Tensor>& targets,
              const std::vector<Tensor>& operands)
      : ops_(names, code.data(), code.size(), std::move(constants), read_tables(tables)), keys_(keys) {
    if (targets) {
      targets_.emplace(*targets, "targets");
      require(targets->is_contiguous(), "targets must be contiguous");
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      const Tensor& pixels = operands[i];
      require(pixels.dim() != 2 || i + 1 < operands.size(), "a ragged operand must be followed by its layout");
      given.operands.push_back(operand_of(pixels, pixels.dim() == 2 ? std::optional(operands[++i]) : std::nullopt));
    }
  }

  Column plan(std::vector<Size> sizes, int64_t channels, Type type, bool on_cpu) {
    given.samples = int64_t(sizes.size());
    require(channels >= 1 && channels <= INT32_MAX, "images must have at least one channel");
    if (keys_) {
      require(keys_->is_cpu() && keys_->scalar_type() == ScalarType::Long && keys_->dim() == 2 &&
                  keys_->size(0) == given.samples,
              "keys must be an int64 CPU tensor with a row for each sample");
      keys_ = torch::stable::contiguous(*keys_);
    }
    static const Stored kNone{};
    const TargetTable table{!targets_          ? nullptr
                            : targets_->size() ? targets_->data()
                                               : &kNone,
                            targets_ ? targets_->size() : 0};
    const auto* keys = keys_ ? static_cast<const int64_t*>(keys_->data_ptr()) : nullptr;
    return {ops_,
            {std::move(sizes), int32_t(channels), type, keys, keys_ ? keys_->size(1) : 0, nullptr},
            table,
            given,
            on_cpu};
  }

  Column plan(const Tensor& sizes_tensor, int64_t channels, int64_t type) {
    const PerImage<Size> sizes(sizes_tensor, "sizes");
    require(type >= 0 && type <= int64_t(Type::kUint16), "there is no such type");
    return plan({sizes.data(), sizes.data() + sizes.size()}, channels, Type(type), true);
  }

  Given given;

 private:
  static std::vector<Table> read_tables(std::vector<Tensor>& tensors) {
    std::vector<Table> tables;
    for (Tensor& tensor : tensors) {
      require(tensor.is_cpu() && tensor.scalar_type() == ScalarType::Double && tensor.dim() == 2,
              "each table must be a float64 CPU tensor with rows");
      if (!tensor.is_contiguous()) tensor = torch::stable::contiguous(tensor);
      tables.push_back({static_cast<const double*>(tensor.data_ptr()), tensor.size(0), tensor.size(1)});
    }
    return tables;
  }

  const Ops ops_;
  std::optional<Tensor> keys_;
  std::optional<PerImage<Stored>> targets_;
};

// For each sample, the `count` arguments of the last op.
Tensor evaluate(TR_SHARED_PARAMETERS, const Tensor& sizes, int64_t channels, int64_t type, int64_t count) {
  const Column column = Application(TR_SHARED_ARGUMENTS).plan(sizes, channels, type);
  const Tensor result = torch::stable::new_empty(sizes, {sizes.size(0), count}, ScalarType::Double);
  require(result.numel() == int64_t(column.report().size()), "the last op has another count of arguments");
  std::copy(column.report().begin(), column.report().end(), static_cast<double*>(result.data_ptr()));
  return result;
}

// As `write_targets`, on the device of `like`.
std::vector<Tensor> follow(TR_SHARED_PARAMETERS, const Tensor& sizes, int64_t channels, int64_t type,
                           const Tensor& like) {
  Application application(TR_SHARED_ARGUMENTS);
  const Column column = application.plan(sizes, channels, type);
  return write_targets(Backend(like), column.targets(), application.given, Wanted::kChanged, INT64_MAX);
}

// `frames` images in a row are one sample.
void transform(TR_SHARED_PARAMETERS, const Tensor& source, std::optional<Tensor> layout, int64_t frames, Tensor output,
               std::optional<Tensor> output_layout) {
  Application application(TR_SHARED_ARGUMENTS);
  const Operand from = operand_of(source, layout), to = operand_of(output, output_layout);
  const auto count = int64_t(from.images.sizes.size());
  require(frames >= 1 && count % frames == 0, "the images must be whole clips");
  require(int64_t(to.images.sizes.size()) == count, "source and output must have the same count of images");
  require(on_same_device(source, output), "source and output must be on one device");
  const auto is_beside = [&](const Tensor& operand) {  // A field for targets has a copy on the host.
    return on_same_device(source, operand) || operand.scalar_type() == ScalarType::Long ||
           (targets && operand.is_cpu());
  };
  require(std::all_of(operands.begin(), operands.end(), is_beside), "all images must be on one device");
  std::vector<Size> sizes;
  for (int64_t i = 0; i < count; i += frames) sizes.push_back(from.images.sizes[i]);
  const Column column = application.plan(std::move(sizes), from.channels, from.type, source.is_cpu());
  std::vector<Item> items;
  items.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    column.add_items(i / frames, int32_t(i % frames), Pixels::of(from, i), Pixels::of(to, i), items);
  }
  run_chains(Backend(output), items, application.given);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torch_rocal, m) {
  m.def("evaluate(" TR_SHARED_SCHEMA ", Tensor sizes, int channels, int type, int count) -> Tensor");
  m.def("follow(" TR_SHARED_SCHEMA ", Tensor sizes, int channels, int type, Tensor like) -> Tensor[]");
  m.def("transform(" TR_SHARED_SCHEMA
        ", Tensor source, Tensor? layout, int frames, Tensor(a!) output, Tensor? output_layout) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(torch_rocal, CompositeExplicitAutograd, m) {
  m.impl("evaluate", TR_BOX(&evaluate));
  m.impl("follow", TR_BOX(&follow));
  m.impl("transform", TR_BOX(&transform));
}

}  // namespace torch_rocal::plan
