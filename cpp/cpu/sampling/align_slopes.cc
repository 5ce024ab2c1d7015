#include "cpu/solve.h"

#include "cpu/sampling/align_slopes.h"
#include "cpu/sampling/passes.h"

namespace roipool::cpu {
namespace {

template <class Real>
using SlopePass = ReadingPass<Slopes, Real, Sloped<Real>>;

// Calls pass(type of the geometry, shares_of), where shares_of(job) is the array to which a job
// adds its shares of the gradients. Each block of channels has such an array. The blocks do not
// depend on the threads, and are added up in order.
template <class Pass>
void add_up_shares(const SlopeProblem& problem, int numbers, const Pass& pass) {
  const Regions& regions = problem.regions;
  with_real(regions.element, [&](auto type) {
    using Real = decltype(type);
    const int64_t size = numbers * regions.boxes();
    const int64_t least_block = vector_bytes(regions.element) / static_cast<int64_t>(sizeof(Real));
    std::vector<Real> shares(size * ceil_div(regions.channels, least_block));
    if (!shares.empty()) {
      pass(type, [&](const Job& job) { return &shares[job.first_channel / least_block * size]; });
    }
    Real* const gradient = static_cast<Real*>(problem.corners);
    std::fill_n(gradient, size, Real{0});
    for (auto block = shares.begin(); block != shares.end(); block += size) {
      std::transform(block, block + size, gradient, gradient, std::plus());
    }
  });
}

}  // namespace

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

template <>
void solve(const SlopeAdjointProblem& problem) {
  add_up_shares(problem, Slopes::kNumbers, [&](auto type, const auto& shares_of) {
    SlopePass<decltype(type)>(problem).for_lists(
        [&](const Job& job, const TapList& list, Workspace& space) {
          align_slope_adjoint_kernel(problem.regions.element)(problem, job, list, shares_of(job),
                                                              space);
        });
  });
}

// RoI Align's kernels serve the position-sensitive form too: a tile can give each bin its own
// lanes.
template <>
void solve(const BoxSlopeProblem<Slopes>& problem) {
  solve<SlopeProblem>(problem);
}

template <>
void solve(const BoxSlopeAdjointProblem<Slopes>& problem) {
  solve(SlopeAdjointProblem{problem});
}

template <>
void solve(const BoxSlopeProblem<RotatedSlopes>& problem) {
  if (problem.regions.size() == 0) return;
  with_real(problem.regions.element, [&](auto type) {
    ReadingPass<Rotated, decltype(type)>(problem).writing_pooled().for_jobs(
        [&](const Job& job, Workspace& space) {
          rotated_slope_kernel(problem.regions.element)(problem, job, space);
        });
  });
}

template <>
void solve(const BoxSlopeAdjointProblem<RotatedSlopes>& problem) {
  add_up_shares(problem, RotatedSlopes::kNumbers, [&](auto type, const auto& shares_of) {
    ReadingPass<Rotated, decltype(type)>(problem).for_jobs([&](const Job& job, Workspace& space) {
      rotated_slope_adjoint_kernel(problem.regions.element)(problem, job, shares_of(job), space);
    });
  });
}

}  // namespace roipool::cpu
