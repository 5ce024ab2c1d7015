#include "cpu/sampling/rotated_align.h"
#include "cpu/sampling/box_taps.h"
#include "cpu/sampling/turned_cells.h"
#include "cpu/sampling/weighted_sums.h"

namespace roipool::cpu::ROIPOOL_ISA {

void rotated_align(const AlignProblem& problem, const Job& job, Workspace& space) {
  with_built_elements(problem, [&](auto type, auto source) {
    using T = decltype(type);
    sum_bins<T, decltype(source)>(problem, job, job.boxes, job.box_count, space, [&](int64_t i) {
      return TurnedCells<Rotated, RealOf<T>>(problem, job.boxes[i],
                                             job.footprints[job.boxes[i]].window);
    });
  });
}

void rotated_align_adjoint(const AlignProblem& problem, const Job& job, void* sums,
                           Workspace& space) {
  with_built_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    adjoint_of_bins<T>(problem.regions, problem.pooled, job, job.boxes, job.box_count, sums, space,
                       [&](int64_t i) {
                         return TurnedCells<Rotated, RealOf<T>>(problem, job.boxes[i], job.window);
                       });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
