// Splits a backward pass into jobs. The jobs own disjoint parts of the gradient and add their boxes
// in one fixed order, so any split gives the same bits.
#pragma once

#include "common/sampling/align.h"
#include "cpu/planning/read_plan.h"
#include "cpu/runtime/memory.h"

namespace roipool::cpu {

// A job, with zeroed sums for its window and channels. Jobs with the same `key` have the same boxes
// and window.
struct GradientJob : Job {
  int64_t key;
  void* sums;
};

// A job has up to `channels` channels, and each cell of the job's sums pads those channels to whole
// vectors of `lanes` lanes.
struct SumCells {
  int64_t channels, lanes;
};

// For kernels whose vectors run across the channels.
SumCells wide_cells(const Regions& regions);

Team gradient_team(const AlignProblem& problem, const std::vector<Footprint>& footprints);

// Calls body(job, thread, its workspace) for every part of every level's gradient.
void for_gradient_jobs(const AlignProblem& problem, SumCells cells,
                       const std::vector<Footprint>& footprints, const Team& team,
                       const std::function<void(const GradientJob&, int, Workspace&)>& body);

}  // namespace roipool::cpu
