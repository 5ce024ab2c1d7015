// The SIMD kernels that read values at points, and their jobs.
#pragma once

#include "common/points/points.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/memory.h"

namespace roipool::cpu {

// Kernels work out the geometry of this many points at a time.
constexpr int kPointBlock = 256;

// The level of each point of a row, and on through the next rows for a further block. Each field
// has an array of its own, so that a vector of points can load its levels.
struct LevelTable {
  PointLevel<const void*, const void*> arrays;
  int64_t period;  // after which the levels repeat
};

// Some rows, of one batch entry unless the maps are planes: each `step` after the one before, or
// else those of a list.
struct PointJob {
  const LevelTable* levels;
  int64_t first_row, rows, step;
  const int64_t* list = nullptr;  // only if there is one head; `step` is then 0
};

ROIPOOL_KERNEL(sum_points,
               void(const PointsProblem&, const PointJob&, bool bypass_cache, Workspace&))
ROIPOOL_KERNEL(sum_single_points,
               void(const PointsProblem&, const PointJob&, bool bypass_cache, Workspace&))
ROIPOOL_KERNEL(point_gradients, void(const PointsSlopeAdjointProblem&, const PointJob&, Workspace&))
// For rows of a single point, whose channels fit in one vector.
ROIPOOL_KERNEL(narrow_point_gradients,
               void(const PointsSlopeAdjointProblem&, const PointJob&, Workspace&))

// For rows of a single point on planes: maps of one head, one channel and at least two cells.
ROIPOOL_KERNEL(sum_plane_points,
               void(const PointsProblem&, const PointJob&, bool bypass_cache, Workspace&))
ROIPOOL_KERNEL(plane_point_gradients,
               void(const PointsSlopeAdjointProblem&, const PointJob&, Workspace&))

// The job has all the rows of one head of one batch entry, and writes these cells of that head.
ROIPOOL_KERNEL(points_adjoint, void(const PointsAdjointProblem&, const PointJob&, Range cells,
                                    bool bypass_cache, Workspace&))

}  // namespace roipool::cpu
