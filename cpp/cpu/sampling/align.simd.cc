// Align is separable: a bin's samples become one list of cells and weights for each axis. Vectors
// run across the channels.
#include "cpu/sampling/box_taps.h"
#include "cpu/sampling/weighted_sums.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

template <class Real>
struct ListedBins : BoxTaps<Real> {
  Real fill;

  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t p, int32_t q, const Visit& visit) const {
    this->for_pairs(p, q, [&](int32_t y, int32_t x, Real down, Real across) ROIPOOL_LAMBDA {
      visit(y, x, down * across);
    });
  }
};

template <class Real>
auto bins_in(const Regions& regions, const TapList& list) {
  return [&](int64_t i) {
    return ListedBins<Real>{{regions, list, i}, fill_value<Real>(list.kinds[i])};
  };
}

}  // namespace

void align(const AlignProblem& problem, const Job& job, const TapList& list, Workspace& space) {
  with_built_elements(problem, [&](auto type, auto source) {
    using T = decltype(type);
    sum_bins<T, decltype(source)>(problem, job, list.boxes, list.count, space,
                                  bins_in<RealOf<T>>(problem.regions, list));
  });
}

void align_adjoint(const AlignProblem& problem, const Job& job, const TapList& list, void* sums,
                   Workspace& space) {
  const Regions& regions = problem.regions;
  with_built_element(regions.element, [&](auto type) {
    using T = decltype(type);
    adjoint_of_bins<T>(regions, problem.pooled, job, list.boxes, list.count, sums, space,
                       bins_in<RealOf<T>>(regions, list));
  });
}

void write_sums(const AlignProblem& problem, const Job& job, const void* sums) {
  const Regions& regions = problem.regions;
  const AlignLevel& level = problem.levels[job.level];
  with_built_element(regions.element, [&](auto type) {
    using T = decltype(type);
    const auto tile = tile_over(static_cast<const RealOf<T>*>(sums), regions, job);
    for_pieces(regions, level.map, image_slice<T>(level.data, regions, level.map, job), job.window,
               tile, [&](const Slice<T>& piece, int64_t cells, const RealOf<T>* lanes) {
                 unpack(lanes, tile.width(), cells, piece, job.bypass_cache);
               });
  });
  finish_streams();
}

}  // namespace roipool::cpu::ROIPOOL_ISA
