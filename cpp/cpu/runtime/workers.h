// The threads that help with loops: OpenMP's where it exists, and else plain ones.
//
// OpenMP's stay inside one parallel region and sleep there between loops. Between regions, GNU's
// runtime would spin for milliseconds on cores that XLA's next operation needs, and its policy can
// only be set for the whole process, before anything (PyTorch, say) has loaded it.
#pragma once

#include <functional>

#include "common/portable.h"

namespace roipool::cpu {

constexpr int kThreadLimit = 1024;

using Task = std::function<void(int64_t index, int thread)>;

// How many threads XLA's own pool has, or 0 if that is not known.
void note_xla_threads(int64_t count);

// The CPUs that this process may run on, but no more than XLA's threads. If OMP_NUM_THREADS is set:
// that, up to twice the CPUs.
int max_threads();

// Runs the task for each index below `count`, on this thread and on up to `helpers` others, all in
// this thread's floating-point mode. Threads are numbered from 0 to `helpers`.
void run_loop(int64_t count, int helpers, const Task& task);

// Since the process began, and without those that callers did themselves.
int64_t tasks_done_by_workers();

}  // namespace roipool::cpu
