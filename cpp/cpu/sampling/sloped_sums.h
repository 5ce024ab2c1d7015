// The derivative of bins in their box's numbers, and its transpose, for any source of slopes.
//
// `Bins` describes one box: whether it `has_row(p)` of bins in the window, and
// `for_cells(p, q, visit(y, x, CellSlopes))`.
#pragma once

#include "common/sampling/align_slopes.h"
#include "cpu/sampling/box_taps.h"
#include "cpu/sampling/weighted_sums.h"

namespace roipool::cpu::ROIPOOL_ISA {

// For `sum_bins`: the tangent of a bin is a weighted sum of cells too.
template <class Bins, class Real>
struct TangentBins {
  Bins sloped;
  const Real* box_tangent;
  Real fill = 0;

  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t p, int32_t q, const Visit& visit) const {
    sloped.for_cells(p, q, [&](int32_t y, int32_t x, const auto& slopes) ROIPOOL_LAMBDA {
      const Real weight = slopes.weight_tangent(box_tangent);
      if (weight != 0) visit(y, x, weight);
    });
  }
};

// Adds the tile's channels to `share`, a part of the box's gradient. Each cell's product with its
// bin's cotangent is taken once, and serves all of the box's numbers.
template <class T, int kNumbers, class Bins, class Source, int N, class Real>
void slope_adjoint_of_box(const SlopeProblem& problem, int64_t box, int64_t next_box,
                          const Bins& bins, const RollingTile<Source, N>& tile, Real* share,
                          Workspace& space) {
  using Values = Vector<Real, N>;
  // The lanes past the last channel hold anything, so their vector has sums of its own.
  const int whole = tile.channels / N * N;
  Values sums[kNumbers]{};
  Values last_sums[kNumbers]{};
  const auto add_bin = [&](int32_t p, int32_t q, const Real* bin) ROIPOOL_LAMBDA {
    const int64_t own_lanes = (int64_t{p} * problem.regions.bins_x + q) * tile.bin_stride;
    const auto add = [&](auto vectors, int channel, Values* totals) ROIPOOL_LAMBDA {
      constexpr int K = decltype(vectors)::value;
      Values values[K];
      auto part = tile;
      part.data += own_lanes + channel;
      unrolled<K>([&](int k) ROIPOOL_LAMBDA { values[k] = load<Real, N>(bin + channel + k * N); });
      bins.for_cells(p, q, [&](int32_t y, int32_t x, const auto& slopes) ROIPOOL_LAMBDA {
        const Source* const cell = part.at(y, x);
        Values halves[2]{};
        unrolled<K>([&](int k) ROIPOOL_LAMBDA {
          halves[k % 2] = multiply_add(values[k], load<Real, N>(cell + k * N), halves[k % 2]);
        });
        unrolled<kNumbers>([&](int i) ROIPOOL_LAMBDA {
          if (slopes.by[i] == 0) return;
          totals[i] =
              multiply_add(broadcast<Values>(slopes.by[i]), halves[0] + halves[1], totals[i]);
        });
      });
    };
    for_vector_groups<N == 1 ? 1 : kVectorBytes / 4, N>(
        whole, [&](auto vectors, int channel) ROIPOOL_LAMBDA { add(vectors, channel, sums); });
    if (whole < tile.channels) add(Count<1>{}, whole, last_sums);
  };
  for_cotangent_bins<T>(problem.regions, problem.pooled, tile,
                        rows_in_window(problem.regions, box, bins), {next_box, {}}, space.values,
                        add_bin);
  unrolled<kNumbers>([&](int i) ROIPOOL_LAMBDA {
    const Values of_whole = sums[i];
    const Values of_last = last_sums[i];
    for (int lane = 0; lane < N; ++lane) {
      share[i] += of_whole[lane] + (whole + lane < tile.channels ? of_last[lane] : 0);
    }
  });
}

// `bins_of(type of the geometry, i)` describes `boxes[i]`.
template <int kNumbers, class BinsOf>
void slope_of_bins(const SlopeProblem& problem, const Job& job, const int64_t* boxes, int64_t count,
                   Workspace& space, const BinsOf& bins_of) {
  with_built_elements(problem, [&](auto type, auto source) {
    using Real = RealOf<decltype(type)>;
    sum_bins<decltype(type), decltype(source)>(problem, job, boxes, count, space, [&](int64_t i) {
      return TangentBins<decltype(bins_of(Real{}, i)), Real>{
          bins_of(Real{}, i), static_cast<const Real*>(problem.corners) + kNumbers * boxes[i]};
    });
  });
}

// Adds the job's share of each box's gradient to `shares`, which is [boxes, kNumbers].
template <int kNumbers, class BinsOf>
void slope_adjoint_of_bins(const SlopeProblem& problem, const Job& job, const int64_t* boxes,
                           int64_t count, void* shares, Workspace& space, const BinsOf& bins_of) {
  with_built_elements(problem, [&](auto type, auto source) {
    using Real = RealOf<decltype(type)>;
    for_boxes<decltype(source)>(
        problem, job, boxes, count, space, [&](const auto& tile, int64_t i) {
          slope_adjoint_of_box<decltype(type), kNumbers>(
              problem, boxes[i], boxes[lesser(i + 1, count - 1)], bins_of(Real{}, i), tile,
              static_cast<Real*>(shares) + kNumbers * boxes[i], space);
        });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
