// A sample is a run of tar members whose paths agree up to the first dot of the base name.
#include <charconv>
#include <limits>

#include "host/formats/scan.h"
#include "host/formats/tar.h"

namespace torch_rocal::formats {
namespace {

enum Column { kKeys, kRanges, kLabels };
constexpr Range kMissing{-1, 0};
constexpr int64_t kNotALabel = std::numeric_limits<int64_t>::min(), kMostLabelBytes = 64;
constexpr size_t kMostExtensionsNamed = 200;  // In characters.

std::string lower(std::string text) {
  for (char& letter : text) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return text;
}

bool is_label(const std::string& extension) { return extension.substr(extension.rfind('.') + 1) == "cls"; }

// None for folders, hidden files, files with no extension, and the metadata that WebDataset keeps under `__name__`.
std::optional<size_t> key_length(const Member& member) {
  const std::string_view name = member.name, top = name.substr(0, name.find('/'));
  const bool is_metadata = top.size() >= 4 && top.substr(0, 2) == "__" && top.substr(top.size() - 2) == "__";
  const size_t base = name.rfind('/') + 1, dot = name.find('.', base);
  if (member.kind == Member::kOther || is_metadata || dot == name.npos || dot == base) return {};
  return dot;
}

int64_t read_label(Archive& archive, Range data) {
  if (data.size > kMostLabelBytes) return kNotALabel;
  const std::string_view text = archive.read(data.offset, data.size);
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == text.npos) return kNotALabel;
  const char* last = text.data() + text.find_last_not_of(" \t\r\n") + 1;
  int64_t label = 0;
  const auto [end, error] = std::from_chars(text.data() + first, last, label);
  return error == std::errc() && end == last ? label : kNotALabel;
}

class Sample {
 public:
  Sample(const std::vector<std::string>& options, std::string key, int64_t start)
      : key(std::move(key)), options_(options), start_(start), targets_(options.size() - kFirstTarget) {}

  void take(Archive& archive, const Member& member) {
    const std::string extension = lower(member.name.substr(key.size() + 1));
    if (extensions_.size() < kMostExtensionsNamed) extensions_ += (extensions_.empty() ? "." : ", .") + extension;
    const size_t rank = ('/' + options_[kImages] + '/').find('/' + extension + '/');
    if (rank != std::string::npos && rank <= image_rank_) {
      check(member, rank == image_rank_);
      image_ = member.data, image_rank_ = rank;
    }
    for (size_t number = 0; number < targets_.size(); ++number) {
      if (extension != options_[kFirstTarget + number]) continue;
      check(member, targets_[number].data.offset >= 0);
      targets_[number] = {member.data, is_label(extension) ? read_label(archive, member.data) : 0};
    }
  }

  void add_to(Table& table) const {
    require(image_, "image", "image");
    table.columns[kKeys].append(key.c_str(), key.size() + 1);
    table.add(kRanges, image_);
    for (size_t number = 0; number < targets_.size(); ++number) {
      const std::string& extension = options_[kFirstTarget + number];
      require(targets_[number].data, '.' + extension, "target");
      table.add(kRanges, targets_[number].data);
      if (is_label(extension)) table.add(kLabels, targets_[number].label);
    }
    ++table.samples;
  }

  const std::string key;

 private:
  enum Option { kComplete, kImages = 2, kFirstTarget };

  struct Target {
    Range data = kMissing;
    int64_t label = -1;
  };

  static void check(const Member& member, bool is_repeated) {
    const auto refuse = [&](const char* cause) { throw Damage{member.start, member.name + cause}; };
    if (is_repeated) refuse(" is in its sample twice");
    if (member.kind == Member::kLink) refuse(" is a link; pack the tar with --dereference --hard-dereference");
    if (member.kind == Member::kSparse) refuse(" is stored sparse; pack the tar without --sparse");
  }

  void require(Range part, const std::string& what, const char* argument) const {
    if (part.offset >= 0 || options_[kComplete].empty()) return;
    throw Damage{start_, "the sample " + key + " has no " + what + ", only " + extensions_ + "; see the arguments `" +
                             argument + "` and `on_missing`, and keep each sample's parts together (tar --sort=name)"};
  }

  const std::vector<std::string>& options_;
  const int64_t start_;
  std::string extensions_;
  Range image_ = kMissing;
  size_t image_rank_ = std::string::npos;
  std::vector<Target> targets_;
};

}  // namespace

int64_t scan_webdataset(Archive& archive, const Step& step, Table& table) {
  archive.expect_jumps();
  const bool needs_end_marker = !step.options[1].empty();
  std::optional<Sample> sample;
  for (int64_t at = step.start; const std::optional<Member> member = read_member(archive, at, needs_end_marker);) {
    at = member->next;
    const std::optional<size_t> length = key_length(*member);
    if (!length) continue;
    if (std::string key = member->name.substr(0, *length); !sample || key != sample->key) {
      if (sample) sample->add_to(table);
      if (table.is_full(step)) return member->start;
      sample.emplace(step.options, std::move(key), member->start);
    }
    sample->take(archive, *member);
  }
  if (sample) sample->add_to(table);
  return archive.size();
}

}  // namespace torch_rocal::formats
