#include "cpu/simd/kernels.h"
#include "cpu/simd/tile.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Positions are as wide as values, so that one comparison selects both.
template <class Real>
using PositionOf = std::conditional_t<sizeof(Real) == 8, int64_t, int32_t>;

// The cells of one bin. `position` is the argmax of the first.
template <class Source>
struct Bin {
  const Source* first;
  int64_t row_stride, cell_stride;
  int32_t height, width;
  int32_t position, map_width;
};

// Reduces K vectors of channels. The quick form skips NaNs, and returns whether it saw one.
template <int N, int K, bool WithArgmax, bool Quick, class Source, class Real>
ROIPOOL_INLINE bool reduce(const Bin<Source>& bin, int channel, Real* values,
                           PositionOf<Real>* argmax) {
  using Values = Vector<Real, N>;
  using Positions = Vector<PositionOf<Real>, N>;
  Values best[K];
  Positions where[K];
  decltype(Values{} != Values{}) saw_nan{};
  const Source* row = bin.first + channel;
#pragma GCC unroll 8
  for (int k = 0; k < K; ++k) {
    best[k] = load<Real, N>(row + k * N);
    where[k] = broadcast<Positions>(bin.position);
  }
  for (int32_t y = 0; y < bin.height; ++y, row += bin.row_stride) {
    const Source* cell = row;
    auto here = broadcast<Positions>(bin.position + y * bin.map_width);
    for (int32_t x = 0; x < bin.width; ++x, cell += bin.cell_stride, here += 1) {
      Values previous{};
#pragma GCC unroll 8
      for (int k = 0; k < K; ++k) {
        const Values candidate = load<Real, N>(cell + k * N);
        if constexpr (Quick) {
          if (WithArgmax) where[k] = candidate > best[k] ? here : where[k];
          best[k] = maximum(best[k], candidate);
          if (K == 1 || k % 2 == 1) saw_nan |= unordered(previous, candidate);
          if (K > 1) previous = candidate;
        } else {
          const auto wins = replaces(candidate, best[k]);
          where[k] = wins ? here : where[k];
          best[k] = wins ? candidate : best[k];
        }
      }
    }
  }
#pragma GCC unroll 8
  for (int k = 0; k < K; ++k) {
    store(values + channel + k * N, best[k]);
    if (WithArgmax) store(argmax + channel + k * N, where[k]);
  }
  return any(saw_nan);
}

template <int N, bool WithArgmax, class Source, class Real>
ROIPOOL_INLINE void pool_bin(const Bin<Source>& bin, int width, Real* values,
                             PositionOf<Real>* argmax) {
  constexpr int kMaxVectors = N == 1 ? 1 : (WithArgmax ? 4 : 8);
  bool saw_nan = false;
  for_vector_groups<kMaxVectors, N>(width, [&](auto vectors, int channel) {
    saw_nan |= reduce<N, decltype(vectors)::value, WithArgmax, true>(bin, channel, values, argmax);
  });
  if (!saw_nan) return;
  for (int channel = 0; channel < width; channel += N) {
    reduce<N, 1, WithArgmax, false>(bin, channel, values, argmax);
  }
}

template <class T, bool WithArgmax, class Source, int N>
void pool_boxes(const PoolProblem& problem, const Job& job, const Tile<Source, N>& tile,
                const Workspace& space) {
  using Real = RealOf<T>;
  const Regions& regions = problem.regions;
  const MapShape& map = problem.map;
  const int width = tile.width();
  BinWriter<T, Real> values(regions, problem.pooled, tile, space.staging, space.bypass_cache);
  BinWriter<int32_t, PositionOf<Real>> argmax(regions, problem.argmax, tile,
                                              space.staging + kStagingBytes, space.bypass_cache);
  Range columns[kMaxBins];
  for (int64_t i = 0; i < job.box_count; ++i) {
    const PoolBox<Real> box = pool_box<Real>(problem, job.boxes[i]);
    for (int32_t q = 0; q < regions.bins_x; ++q) columns[q] = box.x.bin(q);
    values.start(job.boxes[i]);
    if (WithArgmax) argmax.start(job.boxes[i]);
    for (int32_t p = 0; p < regions.bins_y; ++p) {
      const Range y = box.y.bin(p);
      const int64_t row_position = box.image * map.cells() + int64_t{y.begin} * map.width;
      for (int32_t q = 0; q < regions.bins_x; ++q) {
        const Range x = columns[q];
        if (y.empty() || x.empty()) {
          values.fill_next(fill_value<Real>(box.kind));
          if (WithArgmax) argmax.fill_next(-1);
          continue;
        }
        const Bin<Source> bin{tile.at(y.begin, x.begin),
                              tile.row_stride,
                              tile.cell_stride,
                              y.size(),
                              x.size(),
                              static_cast<int32_t>(row_position + x.begin),
                              map.width};
        pool_bin<N, WithArgmax>(bin, width, values.next(), WithArgmax ? argmax.next() : nullptr);
      }
    }
    values.flush();
    if (WithArgmax) argmax.flush();
  }
}

}  // namespace

void pool(const PoolProblem& problem, const Job& job, const Workspace& space) {
  with_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    for_tiles<T>(problem.regions, problem.map, problem.features, job, space, [&](const auto& tile) {
      if (problem.argmax == nullptr) {
        pool_boxes<T, false>(problem, job, tile, space);
      } else {
        pool_boxes<T, true>(problem, job, tile, space);
      }
    });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
