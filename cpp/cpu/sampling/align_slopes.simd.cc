#include "cpu/sampling/align_slopes.h"
#include "cpu/sampling/box_taps.h"
#include "cpu/sampling/weighted_sums.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

template <class Real>
struct TangentBins : BoxTaps<Sloped<Real>> {
  const Real* corners;
  Real fill = 0;

  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t p, int32_t q, const Visit& visit) const {
    this->for_pairs(p, q,
                    [&](int32_t y, int32_t x, const auto& down, const auto& across) ROIPOOL_LAMBDA {
                      const Real weight = weight_tangent(down, across, corners);
                      if (weight != 0) visit(y, x, weight);
                    });
  }
};

// Each cell's product with its bin's cotangent is taken once, and serves all four corners.
template <class T, class Source, int N, class Real>
void adjoint_of_box(const SlopeProblem& problem, int64_t box, int64_t next_box,
                    const BoxTaps<Sloped<Real>>& taps, const RollingTile<Source, N>& tile,
                    Real* share, Workspace& space) {
  using Values = Vector<Real, N>;
  // The lanes past the last channel hold anything, so their vector has sums of its own.
  const int whole = tile.channels / N * N;
  Values sums[4]{};
  Values last_sums[4]{};
  for_cotangent_bins<T>(
      problem.regions, problem.pooled, tile, rows_in_window(problem.regions, box, taps),
      {next_box, {}}, space.values, [&](int32_t p, int32_t q, const Real* bin) ROIPOOL_LAMBDA {
        const auto add = [&](auto vectors, int channel, Values* totals) ROIPOOL_LAMBDA {
          constexpr int K = decltype(vectors)::value;
          Values values[K];
          unrolled<K>([&](int k)
                          ROIPOOL_LAMBDA { values[k] = load<Real, N>(bin + channel + k * N); });
          taps.for_pairs(
              p, q, [&](int32_t y, int32_t x, const auto& down, const auto& across) ROIPOOL_LAMBDA {
                const Source* const cell = tile.at(y, x) + channel;
                Values halves[2]{};
                unrolled<K>([&](int k) ROIPOOL_LAMBDA {
                  halves[k % 2] =
                      multiply_add(values[k], load<Real, N>(cell + k * N), halves[k % 2]);
                });
                for_corners(down, across, [&](int corner, Real slope) ROIPOOL_LAMBDA {
                  if (slope == 0) return;
                  totals[corner] =
                      multiply_add(broadcast<Values>(slope), halves[0] + halves[1], totals[corner]);
                });
              });
        };
        for_vector_groups<N == 1 ? 1 : kVectorBytes / 4, N>(
            whole, [&](auto vectors, int channel) ROIPOOL_LAMBDA { add(vectors, channel, sums); });
        if (whole < tile.channels) add(Count<1>{}, whole, last_sums);
      });
  unrolled<4>([&](int corner) ROIPOOL_LAMBDA {
    const Values of_whole = sums[corner];
    const Values of_last = last_sums[corner];
    for (int lane = 0; lane < N; ++lane) {
      share[corner] += of_whole[lane] + (whole + lane < tile.channels ? of_last[lane] : 0);
    }
  });
}

}  // namespace

void align_slope(const SlopeProblem& problem, const Job& job, const TapList& list,
                 Workspace& space) {
  const Regions& regions = problem.regions;
  with_built_elements(problem, [&](auto type, auto source) {
    using Real = RealOf<decltype(type)>;
    const auto bins_of = [&](int64_t i) {
      return TangentBins<Real>{{regions, list, i},
                               static_cast<const Real*>(problem.corners) + 4 * list.boxes[i]};
    };
    sum_bins<decltype(type), decltype(source)>(problem, job, list.boxes, list.count, space,
                                               bins_of);
  });
}

void align_slope_adjoint(const SlopeProblem& problem, const Job& job, const TapList& list,
                         void* shares, Workspace& space) {
  const Regions& regions = problem.regions;
  with_built_elements(problem, [&](auto type, auto source) {
    using Real = RealOf<decltype(type)>;
    for_boxes<decltype(source)>(
        problem, job, list.boxes, list.count, space, [&](const auto& tile, int64_t i) {
          adjoint_of_box<decltype(type)>(problem, list.boxes[i],
                                         list.boxes[lesser(i + 1, list.count - 1)],
                                         BoxTaps<Sloped<Real>>(regions, list, i), tile,
                                         static_cast<Real*>(shares) + 4 * list.boxes[i], space);
        });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
