// Plans the JPEG compression of a batch, for either back end.
#pragma once

#include "common/compress/job.h"
#include "host/bytes.h"
#include "host/images.h"

namespace torch_rocal::compress {

// Checks the images and their qualities. The two addresses decide how wide the kernels' accesses may be.
std::vector<ImageJob> plan_images(int channels, const int64_t* qualities, const Images& source, const uint8_t* from,
                                  const Images& output, const uint8_t* to);

// For the kernels: lays out the workspace, and fills `lists` with what goes to `Plan::lists`.
Plan plan_tasks(int channels, std::vector<ImageJob>& images, Buffer& lists);

void compress_on_cpu(int channels, const ImageJob& image, const uint8_t* source, uint8_t* output);

}  // namespace torch_rocal::compress
