// The SIMD kernels of rotated RoI Align.
#pragma once

#include "common/rotated_align.h"
#include "cpu/ops/align/kernels.h"

namespace roipool::cpu {

ROIPOOL_KERNEL(rotated_align, void(const AlignProblem&, const Job&, Workspace&))
ROIPOOL_KERNEL(rotated_spread, void(const AlignProblem&, const Job&, void* sums, Workspace&))

}  // namespace roipool::cpu
