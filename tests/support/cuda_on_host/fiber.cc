#include "fiber.h"

#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
inline void __sanitizer_start_switch_fiber(void**, const void*, size_t) {}    // NOLINT
inline void __sanitizer_finish_switch_fiber(void*, const void**, size_t*) {}  // NOLINT
#endif

// Before a jump, AddressSanitizer's instrumentation would forget the guards of the whole stack.
#define UNINSTRUMENTED __attribute__((noinline, no_sanitize("address", "undefined")))

namespace on_host {
namespace {

Fiber* running;
void* scheduler[5];
const void* scheduler_stack;
size_t scheduler_bytes;

// `swapcontext` saves the signal mask, which takes many times as long as these jumps.
UNINSTRUMENTED void jump(void** place) { __builtin_longjmp(place, 1); }

}  // namespace

void Fiber::enter() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_bytes);
  running->main_();
}

UNINSTRUMENTED void Fiber::resume(void (*main)()) {
  running = this;
  if (stack_ == nullptr) stack_ = new char[kStackBytes];
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, stack_, kStackBytes);
  if (__builtin_setjmp(scheduler) == 0) {
    if (main_ != nullptr) jump(place_);
    main_ = main;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack_, 0, kStackBytes};
    makecontext(&context, enter, 0);
    setcontext(&context);
  }
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

UNINSTRUMENTED void Fiber::suspend() {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, scheduler_stack, scheduler_bytes);
  if (__builtin_setjmp(running->place_) == 0) jump(scheduler);
  __sanitizer_finish_switch_fiber(fake_stack, &scheduler_stack, &scheduler_bytes);
}

}  // namespace on_host
