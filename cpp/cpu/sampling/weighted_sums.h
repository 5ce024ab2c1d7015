// Bins as weighted sums of cells, and the transpose, for any source of weights.
//
// `bins_of(i)` describes `boxes[i]`: its `fill` value, whether it `has_row(p)` of bins in the
// window, and `for_cells(p, q, visit(y, x, weight))`.
#pragma once

#include "cpu/sampling/cotangent.h"
#include "cpu/sampling/rolling_tile.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class T, class Source, int N, class Bins>
void sum_box(const Regions& regions, void* pooled, const Job& job, int64_t box,
             const RollingTile<Source, N> tile, Workspace& space, const Bins bins) {
  using Real = RealOf<T>;
  using Values = Vector<Real, N>;
  const int width = tile.width();
  const BinWriter<T, Real> writer(regions, pooled, tile, 1, space.values, space.transposed,
                                  job.bypass_cache);
  const auto start = broadcast<Values>(bins.fill);
  int64_t own_lanes = 0;
  for (int32_t p = 0; p < regions.bins_y; ++p) {
    Real* bin = writer.row(0, p);
    for (int32_t q = 0; q < regions.bins_x; ++q, bin += width, own_lanes += tile.bin_stride) {
      for_vector_groups<N == 1 ? 1 : 8, N>(width, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
        constexpr int K = decltype(vectors)::value;
        Values sums[K];
        auto part = tile;
        part.data += own_lanes + channel;
        unrolled<K>([&](int k) ROIPOOL_LAMBDA { sums[k] = start; });
        bins.for_cells(p, q, [&](int32_t y, int32_t x, Real weight) ROIPOOL_LAMBDA {
          const Source* const cell = part.at(y, x);
          unrolled<K>([&](int k) ROIPOOL_LAMBDA {
            sums[k] = multiply_add(broadcast<Values>(weight), load<Real, N>(cell + k * N), sums[k]);
          });
        });
        unrolled<K>([&](int k) ROIPOOL_LAMBDA { store(bin + channel + k * N, sums[k]); });
      });
    }
    writer.finish_row(box, 0, p, p == regions.bins_y - 1);
  }
}

template <class T, class Source, class BinsOf>
void sum_bins(const AlignProblem& problem, const Job& job, const int64_t* boxes, int64_t count,
              Workspace& space, const BinsOf& bins_of) {
  for_boxes<Source>(problem, job, boxes, count, space, [&](const auto& tile, int64_t i) {
    sum_box<T>(problem.regions, problem.pooled, job, boxes[i], tile, space, bins_of(i));
  });
}

template <class T, class BinsOf>
void adjoint_of_bins(const Regions& regions, const void* pooled, const Job& job,
                     const int64_t* boxes, int64_t count, void* block, Workspace& space,
                     const BinsOf& bins_of) {
  using Real = RealOf<T>;
  using Values = Vector<Real>;
  constexpr int N = kLanes<Real>;
  const Tile<Real, N> sums = tile_over(static_cast<Real*>(block), regions, job);
  for (int64_t i = 0; i < count; ++i) {
    const auto bins = bins_of(i);
    const auto adjoint_of_bin = [&](int32_t p, int32_t q, const Real* bin) ROIPOOL_LAMBDA {
      const int64_t own_lanes = (int64_t{p} * regions.bins_x + q) * sums.bin_stride;
      for_vector_groups<8, N>(sums.width(), [&](auto vectors, int channel) ROIPOOL_LAMBDA {
        constexpr int K = decltype(vectors)::value;
        Values values[K];
        auto part = sums;
        part.data += own_lanes + channel;
        unrolled<K>([&](int k) ROIPOOL_LAMBDA { values[k] = load<Real>(bin + channel + k * N); });
        bins.for_cells(p, q, [&](int32_t y, int32_t x, Real weight) ROIPOOL_LAMBDA {
          Real* const cell = part.at(y, x);
          unrolled<K>([&](int k) ROIPOOL_LAMBDA {
            store(cell + k * N,
                  multiply_add(broadcast<Values>(weight), values[k], load<Real>(cell + k * N)));
          });
        });
      });
    };
    const int64_t next = lesser(i + 1, count - 1);
    for_cotangent_bins<T>(regions, pooled, sums, rows_in_window(regions, boxes[i], bins),
                          rows_in_window(regions, boxes[next], bins_of(next)), space.values,
                          adjoint_of_bin);
  }
}

}  // namespace roipool::cpu::ROIPOOL_ISA
