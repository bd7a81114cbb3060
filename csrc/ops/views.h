// Views and their options as operators take them.
#pragma once

#include "host/resample/views.h"
#include "ops/tensors.h"

namespace torch_rocal::resample {

using Views = PerImage<View, int32_t>;

inline Views checked_views(const Tensor& tensor) {
  const Views views(tensor, "views");
  for (int64_t i = 0; i < views.size(); ++i) check_view(i, views[i]);
  return views;
}

inline Filter filter_of(const std::string& name) {
  return choose<Filter>(name,
                        {"nearest", "box", "bilinear", "hamming", "bicubic", "lanczos", "gaussian", "plain nearest",
                         "plain nearest-exact", "plain bilinear", "plain bicubic", "catmull-rom"});
}

inline Padding padding_of(const std::string& name) {
  return choose<Padding>(name, {"constant", "edge", "reflect", "symmetric"});
}

}  // namespace torch_rocal::resample
