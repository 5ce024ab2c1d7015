// The SIMD kernels of RoI Align, and the work that they are given.
#pragma once

#include "common/sampling/align.h"
#include "cpu/planning/jobs.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/memory.h"

namespace roipool::cpu {

// Boxes to align. Each has `bins_y` and then `bins_x` runs of taps, which begin at `starts`.
struct TapList {
  const int64_t* boxes;
  const BoxKind* kinds;
  int64_t count;
  const int64_t* starts;
  const void* taps;
};

ROIPOOL_KERNEL(align, void(const AlignProblem&, const Job&, const TapList&, Workspace&))

// `align` for narrow maps, whose channels would not fill a vector. The boxes may be of any levels
// and images.
ROIPOOL_KERNEL(align_rows, void(const AlignProblem&, const TapList&, bool bypass_cache, Workspace&))

// Adds the boxes' cotangents to the sums of the job's window, which `write_sums` then stores.
ROIPOOL_KERNEL(align_adjoint,
               void(const AlignProblem&, const Job&, const TapList&, void* sums, Workspace&))
ROIPOOL_KERNEL(write_sums, void(const AlignProblem&, const Job&, const void* sums))

// `align_adjoint` and `write_sums` for narrow maps.
ROIPOOL_KERNEL(narrow_adjoint,
               void(const AlignProblem&, const Job&, const TapList&, void* sums, Workspace&))
ROIPOOL_KERNEL(write_narrow_sums, void(const AlignProblem&, const Job&, void* sums))

}  // namespace roipool::cpu
