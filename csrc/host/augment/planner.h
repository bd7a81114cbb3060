// Cuts each image's program into stages, and orders those into rounds for the kernels.
#pragma once

#include "host/augment/lowering.h"
#include "host/bytes.h"

namespace torch_rocal::augment {

struct Operand {
  uint8_t* buffer;
  Images images;
  int32_t channels;
  Type type;
  bool is_ragged;
};

struct Recipe {
  const std::vector<Call>* steps;
  int64_t sample;  // For messages.
  int32_t frame;   // Within its clip.
};

// Each has an entry for each image.
struct Request {
  Operand source, output;
  const Operand* other;  // May be null.
  std::vector<Recipe> recipes;
};

struct Program {
  uint32_t first_stage, stages;  // At least one.
  int64_t scratch_bytes;         // For the images between them.
};

struct Plan {
  std::vector<Program> programs;
  std::vector<Stage> stages;
  std::vector<Step> steps;
  std::vector<float> weights;
  uint32_t summaries = 0;

  // Gives the images between a program's stages their memory, which must be aligned as by `malloc`.
  void bind(const Program& program, uint8_t* scratch);
};

// A planar image that has no memory yet, and the memory that it needs.
Image scratch_image(Size size, int32_t channels, Type type);
int64_t scratch_bytes_of(const Image& scratch);

// Throws if any step would read or write outside its buffer.
Plan make_plan(const Request& request);

// The kernels' part of a plan: what goes to the start of their workspace, and what follows it there.
class Schedule {
 public:
  Schedule(Plan& plan, Buffer& lists);

  int64_t workspace_bytes() const { return workspace_bytes_; }
  // Completes the lists, which are then ready to be copied to `workspace`.
  Batch bind(uint8_t* workspace, std::vector<Round>& rounds);

 private:
  // The stages of one launch, each with its count of thread blocks.
  using Work = std::vector<std::pair<uint32_t, uint32_t>>;
  struct Launch {
    List<Task> list;
    uint32_t repeats;
  };
  struct RoundLists {
    Launch parts, wholes, tiles[kFamilies];
    int32_t most_taps;
  };

  Launch write(const Work& work);

  Plan& plan_;
  Buffer& lists_;
  std::vector<RoundLists> rounds_;
  Offset<Stage> stages_;
  Offset<Step> steps_;
  Offset<float> weights_;
  Offset<Summary> summaries_;
  int64_t scratch_, workspace_bytes_;
};

void run_on_cpu(Plan& plan, const Program& program);

}  // namespace torch_rocal::augment
