// The derivative in the boxes of upright RoI Align, position-sensitive or not.
#include "cpu/sampling/align_slopes.h"
#include "cpu/sampling/sloped_sums.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

template <class Real>
struct SlopedBins : BoxTaps<Sloped<Real>> {
  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t p, int32_t q, const Visit& visit) const {
    this->for_pairs(p, q,
                    [&](int32_t y, int32_t x, const auto& down, const auto& across)
                        ROIPOOL_LAMBDA { visit(y, x, corner_slopes(down, across)); });
  }
};

auto bins_in(const Regions& regions, const TapList& list) {
  return [&](auto real, int64_t i) { return SlopedBins<decltype(real)>{{regions, list, i}}; };
}

}  // namespace

void align_slope(const SlopeProblem& problem, const Job& job, const TapList& list,
                 Workspace& space) {
  slope_of_bins<4>(problem, job, list.boxes, list.count, space, bins_in(problem.regions, list));
}

void align_slope_adjoint(const SlopeProblem& problem, const Job& job, const TapList& list,
                         void* shares, Workspace& space) {
  slope_adjoint_of_bins<4>(problem, job, list.boxes, list.count, shares, space,
                           bins_in(problem.regions, list));
}

}  // namespace roipool::cpu::ROIPOOL_ISA
