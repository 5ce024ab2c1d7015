// The threads that help with loops. They are OpenMP's threads if the build has OpenMP, and plain
// threads otherwise.
//
// OpenMP's threads stay inside one parallel region and sleep there between loops. Between regions,
// GNU's runtime would spin for milliseconds on cores that XLA's next operation needs, and its
// waiting policy can only be set for the whole process, before anything (PyTorch, say) has loaded
// the runtime.
#pragma once

#include <functional>

#include "common/portable.h"

namespace roipool::cpu {

constexpr int kThreadLimit = 1024;

using Task = std::function<void(int64_t index, int thread)>;

// Records how many threads XLA's own pool has. A count of 0 means that the number is not known.
void note_xla_threads(int64_t count);

// The most threads that a call may use. By default this is the number of CPUs that the process may
// run on, but no more than XLA has threads. OMP_NUM_THREADS overrides the default, up to twice the
// number of CPUs.
int max_threads();

// Runs the task for each index below `count`, on this thread and on up to `helpers` others, all in
// this thread's floating-point mode. Threads are numbered from 0 to `helpers`.
void run_loop(int64_t count, int helpers, const Task& task);

// How many tasks the helper threads have run since the process began. Tasks that a calling thread
// ran itself do not count.
int64_t tasks_done_by_workers();

}  // namespace roipool::cpu
