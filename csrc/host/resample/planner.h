// Plans the resampling of a batch, for the kernels or the CPU.
#pragma once

#include <vector>

#include "common/resample/job.h"
#include "host/bytes.h"
#include "host/images.h"

namespace torch_rocal::resample {

// `plan` has the settings. Throws if a view would read or write outside its buffer.
std::vector<ImageJob> plan_images(const Plan& plan, const View* views, const Images& source, const Images& output,
                                  bool source_is_aligned);

// Lays out the kernels' workspace, and writes what goes to `Plan::lists` in it. `levels` is for 8-bit sources.
void plan_tasks(Plan& plan, std::vector<ImageJob>& images, const uint32_t* levels, Buffer& lists);

void resample_on_cpu(const Plan& plan, const ImageJob& image, const uint32_t* levels, const void* source, void* output);

}  // namespace torch_rocal::resample
