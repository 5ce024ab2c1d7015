// The SIMD kernel of `match_one_to_one`.
#pragma once

#include "common/targets/one_to_one.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

// For each task, the length of the shortest way to the task so far, and the agent that the way
// comes from. A settled task's length is NaN, so that every comparison passes over the task.
struct OpenTasks {
  double* lengths;
  int64_t* agents;
};

// The SIMD form of `Assignment::relax`, where `costs` are the costs of the step's agent. It writes
// `step.distance` and `step.reached_from` only for the task that it returns, as the search reads
// them for no other task.
ROIPOOL_KERNEL_TEMPLATE(Real, NearTask, relax,
                        (const SearchStep& step, const Real* costs, OpenTasks open))

}  // namespace roipool::cpu
