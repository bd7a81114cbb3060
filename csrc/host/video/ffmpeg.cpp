#include "host/video/ffmpeg.h"

#include <dlfcn.h>

namespace torch_rocal::video {

Functions ff;

std::string text_of(int error) {
  char text[128] = {};
  ff.av_strerror(error, text, sizeof(text));
  return text;
}

// Finds the functions in what the loaded `libraries` depend on. Returns what is amiss, or null.
TR_EXPORT const char* torch_rocal_load_ffmpeg(const char* const* libraries, int count) {
  const auto find = [&](const char* name) {
    void* found = nullptr;
    for (int i = 0; i < count && found == nullptr; ++i) {
      if (void* library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD)) found = dlsym(library, name);
    }
    return found;
  };
#define TR_FIND(result, name, parameters)                     \
  ff.name = reinterpret_cast<decltype(ff.name)>(find(#name)); \
  if (ff.name == nullptr) return "it lacks " #name;
  TR_FFMPEG_FUNCTIONS(TR_FIND)
#undef TR_FIND
  return false_declaration();
}

}  // namespace torch_rocal::video
