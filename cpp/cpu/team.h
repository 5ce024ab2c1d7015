// Threading policy: how many OpenMP threads a call gets, and what state they run in.
#pragma once

#include <cfenv>
#include <functional>

#include "common/portable.h"

namespace roipool::cpu {

// OMP_NUM_THREADS if it is set, else the CPUs that this process may run on; 1 without OpenMP.
int max_threads();

// The threads of one call.
class Team {
 public:
  // `nanoseconds` is a rough estimate of the call's time on one core.
  explicit Team(double nanoseconds);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return size_; }

  // Calls task(index, thread) for each index below `count`, in the caller's floating-point mode.
  void run(int64_t count, const std::function<void(int64_t, int)>& task) const;

 private:
  int size_;
};

// XLA's threads treat subnormal numbers as zero. While this lives, the calling thread does not.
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
