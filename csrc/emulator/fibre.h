// A stack of its own to run on. Only the first switch to it goes through `setcontext`, which makes a system call.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <memory>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace torch_rocal::emulator {

class Fibre {
 public:
  // Stands for the thread's own stack.
  Fibre() = default;

  // `body` must never return.
  explicit Fibre(void (*body)()) : memory_(new char[kStackBytes]), stack_(memory_.get()), body_(body) {}

  __attribute__((noinline)) void switch_to(Fibre& next) {
    if (_setjmp(resume_) != 0) return arrive();
    previous_ = this;
    current_ = &next;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
#endif
    if (next.body_ == nullptr) _longjmp(next.resume_, 1);
    next.begin();
  }

 private:
  static constexpr size_t kStackBytes = 64 << 10;

  void begin() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {memory_.get(), 0, kStackBytes};
    context.uc_link = nullptr;
    makecontext(&context, enter, 0);
    setcontext(&context);
  }

  static void enter() {
    void (*body)() = current_->body_;
    current_->body_ = nullptr;
    current_->arrive();
    body();
  }

  void arrive() {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(fake_stack_, &previous_->stack_, &previous_->stack_bytes_);
#endif
  }

  static inline Fibre *current_, *previous_;

  std::unique_ptr<char[]> memory_;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = kStackBytes;
  void (*body_)() = nullptr;  // Null once begun.
  void* fake_stack_ = nullptr;
  jmp_buf resume_;
};

}  // namespace torch_rocal::emulator
