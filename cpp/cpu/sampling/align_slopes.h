// The SIMD kernels of RoI Align's derivative in the boxes. Their lists hold sloped taps.
#pragma once

#include "common/sampling/align_slopes.h"
#include "cpu/sampling/align.h"

namespace roipool::cpu {

ROIPOOL_KERNEL(align_slope, void(const SlopeProblem&, const Job&, const TapList&, Workspace&))

// Adds the job's share of each box's gradient to `shares`, which is [boxes, 4].
ROIPOOL_KERNEL(align_slope_adjoint,
               void(const SlopeProblem&, const Job&, const TapList&, void* shares, Workspace&))

}  // namespace roipool::cpu
