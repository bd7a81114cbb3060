// How the parts of the parser leave a file to Pillow.
#pragma once

namespace torch_rocal::jpeg {

struct Declined {
  const char* reason;
};

inline void expect(bool condition, const char* reason) {
  if (__builtin_expect(!condition, 0)) throw Declined{reason};
}

}  // namespace torch_rocal::jpeg
