#include "cpu/solve.h"

#include "cpu/sampling/align_slopes.h"
#include "cpu/sampling/passes.h"

namespace roipool::cpu {

template <class Real>
using SlopePass = ReadingPass<Slopes, Real, Sloped<Real>>;

template <>
void solve(const SlopeProblem& problem) {
  if (problem.regions.size() == 0) return;
  with_real(problem.regions.element, [&](auto type) {
    SlopePass<decltype(type)>(problem).writing_pooled().for_lists(
        [&](const Job& job, const TapList& list, Workspace& space) {
          align_slope_kernel(problem.regions.element)(problem, job, list, space);
        });
  });
}

// A box's blocks of channels do not depend on the threads, and their shares are added in order.
template <>
void solve(const SlopeAdjointProblem& problem) {
  const Regions& regions = problem.regions;
  with_real(regions.element, [&](auto type) {
    using Real = decltype(type);
    const int64_t size = 4 * regions.boxes();
    const int64_t least_block = vector_bytes(regions.element) / static_cast<int64_t>(sizeof(Real));
    std::vector<Real> shares(size * ceil_div(regions.channels, least_block));
    if (!shares.empty()) {
      SlopePass<Real>(problem).for_lists(
          [&](const Job& job, const TapList& list, Workspace& space) {
            align_slope_adjoint_kernel(problem.regions.element)(
                problem, job, list, &shares[job.first_channel / least_block * size], space);
          });
    }
    Real* const gradient = static_cast<Real*>(problem.corners);
    std::fill_n(gradient, size, Real{0});
    for (auto block = shares.begin(); block != shares.end(); block += size) {
      std::transform(block, block + size, gradient, gradient, std::plus());
    }
  });
}

}  // namespace roipool::cpu
