#include "cpu/solve.h"

#include "cpu/sampling/passes.h"

namespace roipool::cpu {
namespace {

// Whether a cell fits in `most_vectors`. Channels that come first are taken one at a time, which
// pays only for very few.
bool is_narrow(const Regions& regions, int64_t most_vectors) {
  const int64_t lanes = vector_bytes(regions.element) / real_bytes(regions.element);
  return regions.size() != 0 && tuning().forced_access == 0 &&
         regions.channels <=
             (regions.channels_last ? most_vectors * lanes : tuning().narrow_channels_first);
}

// A cell's sums are a single number, or the narrowest vector that holds its channels.
SumCells narrow_cells(const Regions& regions) {
  if (!regions.channels_last || regions.channels == 1) return {1, 1};
  int64_t lanes = 16 / real_bytes(regions.element);
  while (lanes < regions.channels) lanes *= 2;
  return {regions.channels, lanes};
}

}  // namespace

template <>
void solve(const AlignProblem& problem) {
  const Regions& regions = problem.regions;
  if (!is_narrow(regions, tuning().narrow_vectors)) return sum_taps<Upright>(problem);
  with_real(regions.element, [&](auto type) {
    ReadingPass<Upright, decltype(type)> pass(problem);
    pass.writing_pooled().for_lists_of_whole_boxes(
        [&](const Job& job, const TapList& list, Workspace& space) {
          align_rows_kernel(regions.element)(problem, list, job.bypass_cache, space);
        });
  });
}

template <>
void solve(const AlignAdjointProblem& problem) {
  const Regions& regions = problem.regions;
  if (!is_narrow(regions, 1)) return adjoint_of_taps<Upright>(problem);
  adjoint_of_taps<Upright>(problem, narrow_cells(regions), narrow_adjoint_kernel(regions.element),
                           write_narrow_sums_kernel(regions.element));
}

}  // namespace roipool::cpu
