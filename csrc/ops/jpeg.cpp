#include "ops/jpeg.h"

#include "host/jpeg/decoder.h"
#include "host/pool.h"

namespace torch_rocal::jpeg {
namespace {

thread_local Planner planner;  // It holds the requests that were measured last.

}  // namespace

void Decoding::add(int64_t record, uint32_t flag, Rect region) {
  const Request& request = requests_.emplace_back(records_, record, flag, region, mode_, pixel_bytes_);
  pixel_bytes_ += request.pixel_bytes;
  __builtin_prefetch(&request.scan(0));
  __builtin_prefetch(request.scan(0).parts);
}

int64_t Decoding::measure(bool on_cpu) {
  if (on_cpu) return pixel_bytes_;
  std::vector<const Request*> in_order;
  for (const Request& request : requests_) in_order.push_back(&request);
  std::sort(in_order.begin(), in_order.end(), [](auto* a, auto* b) { return a->record_offset < b->record_offset; });
  planner.clear();
  for (const Request* request : in_order) planner.add(*request);
  return pixel_bytes_ + planner.workspace_bound();
}

void Decoding::run(const Backend& backend, Tensor& workspace, uint8_t* pixels, int32_t* damaged) const {
  if (backend.kernels() == nullptr) {
    return parallel_for(requests_.size(), [&](int64_t i) {
      if (!decode_on_cpu(requests_[i], mode_, pixels)) damaged[requests_[i].image.sample] = 1;
    });
  }
  thread_local Buffer lists;
  const Plan plan = planner.finish(mode_, lists);
  require(plan.workspace_bytes() <= workspace.numel(), "the workspace is too small");
  backend.upload(workspace, records_, planner.uploads());
  backend.upload(workspace, plan.lists.items.bytes, lists);
  backend.kernels()->decode_jpeg(plan, bytes_of(workspace), pixels, damaged, backend.stream());
}

Layout Decoding::layout(size_t index) const {
  Layout layout;
  requests_[index].write_layout(&layout.offset);
  return layout;
}

}  // namespace torch_rocal::jpeg
