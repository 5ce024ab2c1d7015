// The SIMD kernel of `match_one_to_one`.
#pragma once

#include "common/targets/one_to_one.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

// For each task, the shortest way so far and the agent that it comes from. A settled task's length
// is NaN, which no comparison takes.
struct OpenTasks {
  double* lengths;
  int64_t* agents;
};

// `Assignment::relax` for the agent that has these costs. Of the step's `distance` and
// `reached_from`, it writes only those of the task that it returns, as no others are read.
ROIPOOL_KERNEL_TEMPLATE(Real, NearTask, relax,
                        (const SearchStep& step, const Real* costs, OpenTasks open))

}  // namespace roipool::cpu
