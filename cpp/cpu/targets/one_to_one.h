// The SIMD kernel of `match_one_to_one`.
#pragma once

#include "common/targets/one_to_one.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

// `Assignment::relax`, with the same result, for the agent that has these costs.
ROIPOOL_KERNEL_TEMPLATE(Real, NearTask, relax, (const SearchStep& step, const Real* costs))

}  // namespace roipool::cpu
