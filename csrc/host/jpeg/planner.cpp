#include "host/jpeg/planner.h"

namespace torch_rocal::jpeg {
namespace {

constexpr int64_t kAlignment = 32;

}  // namespace

template <class T>
Offset<T> Planner::reserve(int64_t count) {
  const Offset<T> place{scratch_bytes_};
  scratch_bytes_ += round_up(count * int64_t(sizeof(T)), kAlignment);
  return place;
}

void Planner::add_scan(const Request& request, const Scan& scan, int64_t record) {
  const auto number = uint32_t(scans_.size());
  ScanJob job{
      scan, reserve<Table>(scan.spec_count), {}, {index_bytes_}, {}, request.mcu_limit(scan), request.image.sample};
  job.scan.data.bytes += record;
  job.scan.segments.bytes += record;
  job.scan.specs.bytes += record;

  tasks_[kTable].add({number, 0, 0}, scan.spec_count, 1);
  max_scan_tables_ = greater<int32_t>(max_scan_tables_, scan.spec_count);
  if (scan.kind != ScanKind::kDcRefine) index_bytes_ += job.block_limit() * sizeof(uint32_t);
  if (!scan.is_refinement()) {
    job.spans = reserve<Span>(scan.span_count);
    tasks_[kChunk].add({number, 0, 0}, scan.span_count, kChunkSpans);
    tasks_[kSettle].add({number, 0, 0});
  }
  if (scan.has_dc_symbols()) {
    job.dc_sums = reserve<uint16_t>(job.block_limit());
    for (uint32_t c = 0; c < kMaxComponents; ++c) {
      if (scan.parts[c].blocks() != 0) tasks_[kDc].add({number, c, 0});
    }
  }
  scans_.push_back(job);
}

void Planner::add(const Request& request) {
  const auto number = uint32_t(images_.size());
  const int64_t record = uploads_.add(request.record_offset, request.frame.record_bytes);
  ImageJob image = request.image;
  image.frame = {record};
  image.first_scan = uint32_t(scans_.size());
  for (uint32_t i = 0; i < image.scan_count; ++i) add_scan(request, request.scan(i), record);

  for (uint32_t c = 0; c < image.component_count; ++c) {
    Plane& plane = image.planes[c];
    const uint32_t blocks = plane.blocks.height * plane.blocks.width;
    plane.samples = reserve<uint8_t>(int64_t{blocks} * kBlockSize);
    tasks_[kBlock].add({number, c, 0}, blocks, kTileBlocks);
    for (uint32_t i = image.scan_count; i-- > 0;) {
      if (request.scan(i).kind != ScanKind::kAcRefine || request.scan(i).parts[c].blocks() == 0) continue;
      tasks_[kRefine].add({number, c, i});
      break;
    }
  }
  const uint32_t quads = image.region.width / kQuad * image.region.height;
  tasks_[kQuads].add({number, 0, 0}, quads, kTileQuads);
  images_.push_back(image);
}

void Planner::clear() {
  uploads_.clear();
  images_.clear();
  scans_.clear();
  for (auto& tasks : tasks_) tasks.clear();
  scratch_bytes_ = index_bytes_ = 0;
  max_scan_tables_ = 1;
}

int64_t Planner::workspace_bound() const {
  constexpr int kParts = 3 + 2 + kKinds;
  int64_t bytes = uploads_.bytes() + scratch_bytes_ + index_bytes_ + kParts * kAlignment;
  bytes += images_.size() * sizeof(ImageJob) + scans_.size() * sizeof(ScanJob);
  for (const auto& tasks : tasks_) bytes += tasks.count() * sizeof(Task);
  return round_up(bytes, kAlignment);
}

Plan Planner::finish(Mode mode, Buffer& lists) {
  const int64_t scratch = round_up(uploads_.bytes(), kAlignment), indices = scratch + scratch_bytes_;
  const int64_t start = round_up(indices + index_bytes_, kAlignment);
  for (ScanJob& job : scans_) {
    job.tables.bytes += scratch;
    job.spans.bytes += scratch;
    job.dc_sums.bytes += scratch;
    job.index.bytes += indices;
  }
  for (ImageJob& image : images_) {
    for (Plane& plane : image.planes) plane.samples.bytes += scratch;
  }

  lists.reset();
  Plan plan{};
  plan.images = lists.append_list(images_, start);
  plan.scans = lists.append_list(scans_, start);
  plan.table_tasks = tasks_[kTable].write(lists, start);
  plan.chunk_tasks = tasks_[kChunk].write(lists, start);
  plan.settle_tasks = tasks_[kSettle].write(lists, start);
  plan.dc_tasks = tasks_[kDc].write(lists, start);
  plan.refine_tasks = tasks_[kRefine].write(lists, start);
  plan.block_tasks = tasks_[kBlock].write(lists, start);
  plan.quad_tasks = tasks_[kQuads].write(lists, start);
  plan.indices = {{indices}, index_bytes_};
  plan.lists = {{start}, int64_t(lists.size())};
  plan.max_scan_tables = max_scan_tables_;
  plan.mode = mode;
  return plan;
}

}  // namespace torch_rocal::jpeg
