#include "cpu/team.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <exception>

#include "cpu/overrides.h"

#ifdef _OPENMP
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#endif

namespace roipool::cpu {

#ifdef _OPENMP

namespace {

constexpr double kThreadStartNanoseconds = 50e3;
constexpr long kThreadLimit = 1024;

// Found at run time: another library may have loaded an older OpenMP runtime before ours.
template <class Function>
Function* runtime_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// LLVM's runtime can put this thread's workers to sleep, and survives a fork unaided.
void (*const set_block_time)(int) = runtime_function<void(int)>("kmp_set_blocktime");

// GNU's runtime can only end them.
void end_workers() {
  constexpr int kSoftPause = 1;
  static auto* const pause = runtime_function<int(int)>("omp_pause_resource_all");
  if (pause != nullptr && set_block_time == nullptr) pause(kSoftPause);
}

// Idle workers spin for milliseconds on cores that XLA's next operation needs, so they are
// stopped after each call, unless the user has chosen how they wait.
bool user_sets_waiting() {
  static const bool chosen = [] {
    const bool set = std::getenv("OMP_WAIT_POLICY") != nullptr;
    // A forked child would wait forever for workers that it does not have.
    if (set) pthread_atfork(end_workers, nullptr, nullptr);
    return set;
  }();
  return chosen;
}

}  // namespace

int max_threads() {
  if (const int forced = overrides().threads) return forced;
  // Not omp_get_max_threads(), which torch.set_num_threads(1) would turn into 1.
  static const int count = [] {
    const char* setting = std::getenv("OMP_NUM_THREADS");
    const long wanted = setting == nullptr ? 0 : std::strtol(setting, nullptr, 10);
    return wanted > 0 ? static_cast<int>(std::min(wanted, kThreadLimit)) : omp_get_num_procs();
  }();
  return count;
}

Team::Team(double nanoseconds) : size_(max_threads()) {
  if (overrides().threads == 0) {
    // The n that minimises nanoseconds / n + n * start.
    const double best = std::sqrt(nanoseconds / kThreadStartNanoseconds);
    size_ = static_cast<int>(std::clamp<double>(best, 1, size_));
  }
  if (size_ > 1 && set_block_time != nullptr && !user_sets_waiting()) set_block_time(0);
}

Team::~Team() {
  if (size_ > 1 && !user_sets_waiting()) end_workers();
}

void Team::run(int64_t count, const std::function<void(int64_t, int)>& task) const {
  if (size_ == 1 || count <= 1) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  std::fenv_t mode;
  std::fegetenv(&mode);
  std::exception_ptr failure;
#pragma omp parallel num_threads(size_) default(none) shared(count, task, mode, failure)
  {
    std::fenv_t own_mode;
    std::fegetenv(&own_mode);
    std::fesetenv(&mode);
#pragma omp for schedule(dynamic) nowait
    for (int64_t index = 0; index < count; ++index) {
      try {
        task(index, omp_get_thread_num());
      } catch (...) {
#pragma omp critical(roipool_failure)
        failure = std::current_exception();
      }
    }
    std::fesetenv(&own_mode);
  }
  if (failure) std::rethrow_exception(failure);
}

#else

int max_threads() { return 1; }

Team::Team(double /*nanoseconds*/) : size_(1) {}

Team::~Team() = default;

void Team::run(int64_t count, const std::function<void(int64_t, int)>& task) const {
  for (int64_t index = 0; index < count; ++index) task(index, 0);
}

#endif

}  // namespace roipool::cpu
