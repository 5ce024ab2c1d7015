// A stack that the scheduler can run on and leave, without a system call.
#pragma once

#include <cstddef>

namespace on_host {

class Fiber {
 public:
  // Runs `main`, which never returns, or goes on with it, until it calls `suspend`.
  void resume(void (*main)());
  static void suspend();

 private:
  static constexpr size_t kStackBytes = 64 << 10;
  static void enter();

  void* place_[5]{};
  void (*main_)() = nullptr;
  char* stack_ = nullptr;
};

}  // namespace on_host
