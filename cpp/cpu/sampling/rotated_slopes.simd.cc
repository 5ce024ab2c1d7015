// The derivative in the boxes of rotated RoI Align.
#include "cpu/sampling/align_slopes.h"
#include "cpu/sampling/sloped_sums.h"
#include "cpu/sampling/turned_cells.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

auto bins_in(const SlopeProblem& problem, const Job& job) {
  return [&](auto real, int64_t i) {
    using Real = decltype(real);
    return TurnedCells<RotatedSlopes, Real, CellSlopes<Real, 5>>(
        problem, job.boxes[i], job.footprints[job.boxes[i]].window);
  };
}

}  // namespace

void rotated_slope(const SlopeProblem& problem, const Job& job, Workspace& space) {
  slope_of_bins<5>(problem, job, job.boxes, job.box_count, space, bins_in(problem, job));
}

void rotated_slope_adjoint(const SlopeProblem& problem, const Job& job, void* shares,
                           Workspace& space) {
  slope_adjoint_of_bins<5>(problem, job, job.boxes, job.box_count, shares, space,
                           bins_in(problem, job));
}

}  // namespace roipool::cpu::ROIPOOL_ISA
