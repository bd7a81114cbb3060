// At every switch between the emulator's fibres, ASan asks the kernel for the signal stack, which would take most of
// the programs' time. They run with `use_sigaltstack=0`, so the answer is always that there is none.
#include <signal.h>

extern "C" __attribute__((no_sanitize("address", "undefined"))) int sigaltstack(const stack_t*, stack_t* old) noexcept {
  if (old != nullptr) *old = {nullptr, SS_DISABLE, 0};
  return 0;
}
