// The SIMD kernels of the samplers' derivatives in the boxes. A TapList here holds sloped taps.
#pragma once

#include "common/sampling/rotated_slopes.h"
#include "cpu/sampling/align.h"

namespace roipool::cpu {

ROIPOOL_KERNEL(align_slope, void(const SlopeProblem&, const Job&, const TapList&, Workspace&))
ROIPOOL_KERNEL(rotated_slope, void(const SlopeProblem&, const Job&, Workspace&))

// Each adjoint adds the job's share of each box's gradient to `shares`, which is [boxes, 4 or 5].
ROIPOOL_KERNEL(align_slope_adjoint,
               void(const SlopeProblem&, const Job&, const TapList&, void* shares, Workspace&))
ROIPOOL_KERNEL(rotated_slope_adjoint,
               void(const SlopeProblem&, const Job&, void* shares, Workspace&))

}  // namespace roipool::cpu
