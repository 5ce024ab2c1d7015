#include "cpu/solve.h"

#include "cpu/sampling/passes.h"
#include "cpu/sampling/rotated_align.h"

namespace roipool::cpu {

template <>
void solve(const SampleProblem<Rotated>& problem) {
  if (problem.regions.size() == 0) return;
  with_real(problem.regions.element, [&](auto type) {
    ReadingPass<Rotated, decltype(type)>(problem).writing_pooled().for_jobs(
        [&](const Job& job, Workspace& space) {
          rotated_align_kernel(problem.regions.element)(problem, job, space);
        });
  });
}

template <>
void solve(const SampleAdjointProblem<Rotated>& problem) {
  const std::vector<Footprint> footprints = with_real(problem.regions.element, [&](auto type) {
    return footprints_of<Rotated, decltype(type)>(problem);
  });
  for_gradient_jobs(
      problem, wide_cells(problem.regions), footprints, gradient_team(problem, footprints),
      [&](const GradientJob& job, int /*thread*/, Workspace& space) {
        rotated_align_adjoint_kernel(problem.regions.element)(problem, job, job.sums, space);
        write_sums_kernel(problem.regions.element)(problem, job, job.sums);
      });
}

}  // namespace roipool::cpu
