// The OpenMP threads that help with loops.
//
// They stay inside one parallel region and sleep there between loops. Between regions, GNU's
// runtime would spin for milliseconds on cores that XLA's next operation needs, and its policy can
// only be set for the whole process, before anything (PyTorch, say) has loaded it.
#pragma once

#include <functional>

#include "common/portable.h"

namespace roipool::cpu {

constexpr int kThreadLimit = 1024;

using Task = std::function<void(int64_t index, int thread)>;

// The CPUs that this process may run on, or OMP_NUM_THREADS up to twice that; 1 without OpenMP.
int max_threads();

// Runs the task for each index below `count`, on this thread and on up to `helpers` others, all in
// this thread's floating-point mode. Threads are numbered from 0 to `helpers`.
void run_loop(int64_t count, int helpers, const Task& task);

// Since the process began, and without those that callers did themselves.
int64_t tasks_done_by_workers();

}  // namespace roipool::cpu
