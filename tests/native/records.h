// The loop of the programs that take files through a parser and a decoder.
#pragma once

#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "emulator/runtime.h"
#include "host/parsing.h"
#include "host/random.h"

using Memory = std::vector<uint8_t>;

// `decode` takes a file's path, its record and a generator, and returns false for damage. The file and the record have
// buffers of exactly their size. Prints how many files were decoded, damaged and declined.
template <class Parse, class Decode>
void decode_files(int count, char** paths, Parse parse, Decode decode) {
  using namespace torch_rocal;
  int decoded = 0, damaged = 0, declined = 0;
  for (int i = 1; i < count; ++i) {
    std::ifstream stream(paths[i], std::ios::binary);
    const std::string contents(std::istreambuf_iterator<char>(stream), {});
    const Memory file(contents.begin(), contents.end());
    Buffer parsed;
    if (parse({file.data(), file.size()}, {kMaxPixels, i % 2 == 0}, parsed) != nullptr) {
      ++declined;
      continue;
    }
    const Memory record(parsed.data(), parsed.data() + parsed.size());
    Random random(i, 0);
    emulator::torch_rocal_set_wave_size(32 << random.below(2));
    ++(decode(paths[i], record, random) ? decoded : damaged);
  }
  std::printf("%d %d %d\n", decoded, damaged, declined);
}
