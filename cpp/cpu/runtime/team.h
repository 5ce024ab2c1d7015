// Threading policy: how many threads a call gets, and what state they run in.
#pragma once

#include <cfenv>

#include "cpu/runtime/tuning.h"
#include "cpu/runtime/workers.h"

namespace roipool::cpu {

// The threads of one call.
class Team {
 public:
  // `nanoseconds` is a rough estimate of the call's time on one core. Small calls stay serial.
  explicit Team(double nanoseconds) : size_(max_threads()) {
    if (tuning().forced_threads != 0) return;
    size_ = static_cast<int>(clip<double>(nanoseconds / tuning().nanoseconds_per_thread, 1, size_));
  }

  int size() const { return size_; }

  void run(int64_t count, const Task& task) const { run_loop(count, size_ - 1, task); }

 private:
  int size_;
};

// XLA's threads treat subnormal numbers as zero. While this object lives, the calling thread keeps
// their true values.
class KeepSubnormals {
 public:
  KeepSubnormals() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~KeepSubnormals() { std::fesetenv(&saved_); }
  KeepSubnormals(const KeepSubnormals&) = delete;
  KeepSubnormals& operator=(const KeepSubnormals&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace roipool::cpu
