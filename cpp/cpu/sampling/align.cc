#include "cpu/solve.h"

#include "cpu/sampling/passes.h"

namespace roipool::cpu {

template <>
void solve(const AlignProblem& problem) {
  const Regions& regions = problem.regions;
  if (regions.size() == 0 || regions.channels > kFewChannels || tuning().forced_access != 0) {
    return sum_taps<Upright>(problem);
  }
  with_real(regions.element, [&](auto type) {
    ReadingPass<Upright, decltype(type)> pass(problem);
    pass.writing_pooled().for_lists_of_whole_boxes(
        [&](const Job& /*job*/, const TapList& list, Workspace& space) {
          align_rows_kernel(problem.regions.element)(problem, list, space);
        });
  });
}

template <>
void solve(const AlignAdjointProblem& problem) {
  adjoint_of_taps<Upright>(problem);
}

}  // namespace roipool::cpu
