// The SIMD kernels of RoI Align's derivative in the boxes. Their lists hold sloped taps.
#pragma once

#include "common/align_slopes.h"
#include "cpu/ops/align/kernels.h"

namespace roipool::cpu {

ROIPOOL_KERNEL(push_slopes, void(const SlopeProblem&, const Job&, const TapList&, Workspace&))

// Adds the job's share of each box's gradient to `shares`, which is [boxes, 4].
ROIPOOL_KERNEL(pull_slopes,
               void(const SlopeProblem&, const Job&, const TapList&, void* shares, Workspace&))

}  // namespace roipool::cpu
