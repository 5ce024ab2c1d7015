#include "cpu/ops/align/box_taps.h"
#include "cpu/simd/tile.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Calls body(cell's lanes, weight) for each cell of a bin.
template <class Values, class Real, class AnyTile, class Body>
ROIPOOL_INLINE void for_cells(const AnyTile& tile, Taps<Real> y, Taps<Real> x, const Body& body) {
  for (const Tap<Real>& row : y) {
    for (const Tap<Real>& column : x) {
      body(tile.at(row.cell, column.cell), broadcast<Values>(row.weight * column.weight));
    }
  }
}

template <class T, class Source, int N>
void align_boxes(const AlignProblem& problem, const Job& job, const TapList& list,
                 const Tile<const Source, N> tile, Workspace& space) {
  using Real = RealOf<T>;
  using Values = Vector<Real, N>;
  const Regions& regions = problem.regions;
  const int width = tile.width();
  const BinWriter<T, Real> writer(regions, problem.pooled, tile, 1, space.values, space.transposed,
                                  job.bypass_cache);
  for (int64_t i = 0; i < list.count; ++i) {
    const BoxTaps<Real> taps(regions, list, i);
    const auto start = broadcast<Values>(fill_value<Real>(list.kinds[i]));
    for (int32_t p = 0; p < regions.bins_y; ++p) {
      Real* bin = writer.row(0, p);
      for (int32_t q = 0; q < regions.bins_x; ++q, bin += width) {
        for_vector_groups<N == 1 ? 1 : 8, N>(width, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
          constexpr int K = decltype(vectors)::value;
          Values sums[K];
          unrolled<K>([&](int k) ROIPOOL_LAMBDA { sums[k] = start; });
          for_cells<Values>(
              tile, taps.y(p), taps.x(q), [&](const Source* cell, Values weight) ROIPOOL_LAMBDA {
                unrolled<K>([&](int k) ROIPOOL_LAMBDA {
                  sums[k] = multiply_add(weight, load<Real, N>(cell + channel + k * N), sums[k]);
                });
              });
          unrolled<K>([&](int k) ROIPOOL_LAMBDA { store(bin + channel + k * N, sums[k]); });
        });
      }
      writer.finish_row(list.boxes[i], 0, p, p == regions.bins_y - 1);
    }
  }
}

template <class Real>
ROIPOOL_INLINE void spread_bin(const Real* bin, const Tile<Real, kLanes<Real>>& sums, Taps<Real> y,
                               Taps<Real> x) {
  constexpr int N = kLanes<Real>;
  using Values = Vector<Real>;
  for_vector_groups<8, N>(sums.width(), [&](auto vectors, int channel) ROIPOOL_LAMBDA {
    constexpr int K = decltype(vectors)::value;
    Values values[K];
    unrolled<K>([&](int k) ROIPOOL_LAMBDA { values[k] = load<Real>(bin + channel + k * N); });
    for_cells<Values>(sums, y, x, [&](Real* cell, Values weight) ROIPOOL_LAMBDA {
      unrolled<K>([&](int k) ROIPOOL_LAMBDA {
        Real* const lanes = cell + channel + k * N;
        store(lanes, multiply_add(weight, values[k], load<Real>(lanes)));
      });
    });
  });
}

template <class T, class Real>
void spread_boxes(const AlignProblem& problem, const Job& job, const TapList& list, Real* block,
                  Workspace& space) {
  const Regions& regions = problem.regions;
  const Tile<Real, kLanes<Real>> sums = tile_over(block, job);
  const int width = sums.width();
  const bool whole_boxes = moves_whole_boxes(regions);
  const int64_t row_lanes = int64_t{regions.bins_x} * width;
  Real* const staging = space.values.reserve<Real>(row_lanes * (whole_boxes ? regions.bins_y : 1));
  const auto cotangent_of = [&](int64_t i) {
    return slice_of<const T>(problem.pooled, regions, list.boxes[i], regions.bins(),
                             job.first_channel, job.channels);
  };
  for (int64_t i = 0; i < list.count; ++i) {
    const BoxTaps<Real> taps(regions, list, i);
    const Slice<const T> cotangent = cotangent_of(i);
    if (whole_boxes) pack(cotangent, regions.bins(), staging, width);
    for (int32_t p = 0; p < regions.bins_y; ++p) {
      const Taps<Real> y = taps.y(p);
      if (y.begin() == y.end()) continue;
      if (!whole_boxes)
        pack(cotangent.from_cell(int64_t{p} * regions.bins_x), regions.bins_x, staging, width);
      const Real* const row = staging + (whole_boxes ? p * row_lanes : 0);
      for (int32_t q = 0; q < regions.bins_x; ++q) spread_bin(row + q * width, sums, y, taps.x(q));
    }
  }
}

}  // namespace

void align(const AlignProblem& problem, const Job& job, const TapList& list, Workspace& space) {
  const AlignLevel& level = problem.levels[job.level];
  with_elements(problem, [&](auto type, auto source) {
    for_tiles<decltype(source)>(
        problem.regions, level.map, level.data, job, space,
        [&](const auto& tile) { align_boxes<decltype(type)>(problem, job, list, tile, space); });
  });
}

void spread(const AlignProblem& problem, const Job& job, const TapList& list, void* sums,
            Workspace& space) {
  with_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    spread_boxes<T>(problem, job, list, static_cast<RealOf<T>*>(sums), space);
  });
}

void write_sums(const AlignProblem& problem, const Job& job, const void* sums) {
  const AlignLevel& level = problem.levels[job.level];
  with_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    const auto tile = tile_over(static_cast<const RealOf<T>*>(sums), job);
    const auto image = slice_of<T>(level.data, problem.regions, job.image, level.map.cells(),
                                   job.first_channel, job.channels);
    for_runs(job.window, level.map, [&](int32_t y, int64_t first_cell, int64_t cells) {
      unpack(tile.at(y, job.window.x.begin), tile.width(), cells, image.from_cell(first_cell),
             job.bypass_cache);
    });
  });
  finish_streams();
}

}  // namespace roipool::cpu::ROIPOOL_ISA
