// The SIMD kernels of rotated RoI Align.
#pragma once

#include "common/sampling/rotated_align.h"
#include "cpu/sampling/align.h"

namespace roipool::cpu {

ROIPOOL_KERNEL(rotated_align, void(const AlignProblem&, const Job&, Workspace&))
ROIPOOL_KERNEL(rotated_align_adjoint, void(const AlignProblem&, const Job&, void* sums, Workspace&))

}  // namespace roipool::cpu
