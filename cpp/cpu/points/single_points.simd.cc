// The sums of rows that have a single point, and with narrow cells their points' gradients.
#include "cpu/points/single_points.h"
#include "cpu/points/block_products.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

template <class T>
PaddedCells<T> cells_of(const PointGeometry& geometry, const void* values, const PointJob& job,
                        Scratch& scratch) {
  const int64_t entry = job.first_row / (geometry.queries * geometry.heads);
  const int64_t stride = geometry.cell_stride();
  return {static_cast<const T*>(values) + entry * geometry.cells * stride, geometry.cells, stride,
          geometry.channels, scratch};
}

// No earlier read leads up to a wide cell, so its start is fetched some points ahead. The processor
// follows the rest of the cell by itself.
template <class T>
ROIPOOL_INLINE void prefetch_points(const CornerCells<T>& cells, Range points, int64_t channels) {
  for (int i = points.begin; i < points.end; ++i) {
    for (int k = 0; k < 4; ++k)
      prefetch<Cache::kSecond>(cells.at(k, i), lesser(channels, 8 * kLine<T>));
  }
}

// Fetches the upper and the lower line of each point. A loop that does nothing else waits for many
// more lines at a time than the sums would.
template <class T>
ROIPOOL_INLINE void prefetch_narrow_cells(const CornerCells<T>& cells, int count) {
  for (int i = 0; i < count; ++i) {
    prefetch<Cache::kFirst>(cells.at(0, i));
    prefetch<Cache::kFirst>(cells.at(3, i));
  }
}

template <class T, int N>
void sum_rows(const PointsProblem& problem, const PointJob& job, bool bypass_cache,
              Workspace& space) {
  using Real = RealOf<T>;
  constexpr int kAhead = 4;
  const int64_t channels = problem.channels;
  const PaddedCells<T> map = cells_of<T>(problem, problem.values, job, space.tile);
  CornerCells<T> cells;
  const bool is_wide = channels >= 4 * kLine<T> && problem.heads == 1;
  // The sums of a run of rows wait in the first cache, and leave it together.
  const int run =
      job.list != nullptr
          ? 1
          : static_cast<int>(clip<int64_t>((is_wide ? 512 : 4096) / channels, 1, kPointBlock));
  Real* const sums = space.values.reserve<Real>(run * channels + N);
  BlockCorners<Real> corners;
  for_blocks(problem, job, [&](const PointBlock& block) {
    find_corners(problem, *job.levels, block, corners);
    map.locate(corners.cells, block.rows, cells);
    if (channels <= N) prefetch_narrow_cells(cells, block.rows);
    for (int first = 0; first < block.rows; first += run) {
      const Range rows{first, lesser(first + run, block.rows)};
      if (is_wide) {
        prefetch_points(cells, {first + kAhead, lesser(rows.end + kAhead, block.rows)}, channels);
      }
      const int64_t head = problem.heads == 1 ? 0 : block.row(first) % problem.heads;
      sum_corners<N>(cells, corners, rows, head, problem.heads, channels, sums);
      store_run(sums, rows.size() * channels,
                static_cast<T*>(problem.sums) + block.row(first) * channels, bypass_cache);
    }
  });
  finish_streams();
}

// The products of N points are summed across their lanes together.
template <class T, int N>
void gradients_of_rows(const PointsSlopeAdjointProblem& problem, const PointJob& job,
                       Workspace& space) {
  using Real = RealOf<T>;
  using V = Vector<Real, N>;
  const int64_t channels = problem.channels;
  const PaddedCells<T> map = cells_of<T>(problem, problem.values, job, space.tile);
  CornerCells<T> cells;
  V lanes{};
  for (int lane = 0; lane < N; ++lane) lanes[lane] = static_cast<Real>(lane);
  const auto is_channel = lanes < static_cast<Real>(channels);
  alignas(64) Real cotangent[(kPointBlock + 1) * N] = {};
  BlockProducts<Real> found;
  for_blocks(problem, job, [&](const PointBlock& block) {
    found.find_cells(problem, *job.levels, block);
    map.locate(found.cells, block.rows, cells);
    widen_run(static_cast<const T*>(problem.cotangent) + block.first_row * channels,
              block.rows * channels, cotangent);
    prefetch_narrow_cells(cells, block.rows);
    int64_t head = block.first_row % problem.heads;
    for (int first = 0; first < block.rows; first += N) {
      V products[4][N];
      for (int i = 0; i < N; ++i, head = head + 1 == problem.heads ? 0 : head + 1) {
        const V factors = load<Real, N>(cotangent + (first + i) * channels);
        unrolled<4>([&](int k) ROIPOOL_LAMBDA {
          const V product = factors * load<Real, N>(cells.at(k, first + i) + head * channels);
          products[k][i] = is_channel ? product : V{};
        });
      }
      for (int k = 0; k < 4; ++k) store(&found.products[k][first], sum_of_each<N>(products[k]));
    }
    found.write_gradients(problem, *job.levels, block);
  });
}

}  // namespace

void sum_single_points(const PointsProblem& problem, const PointJob& job, bool bypass_cache,
                       Workspace& space) {
  with_built_element(problem.element, [&](auto type) {
    using T = decltype(type);
    with_covering_vectors<RealOf<T>>(problem.channels, [&](auto lanes) {
      sum_rows<T, lanes.value>(problem, job, bypass_cache, space);
    });
  });
}

void narrow_point_gradients(const PointsSlopeAdjointProblem& problem, const PointJob& job,
                            Workspace& space) {
  with_built_element(problem.element, [&](auto type) {
    using T = decltype(type);
    with_covering_vectors<RealOf<T>>(problem.channels, [&](auto lanes) {
      gradients_of_rows<T, lanes.value>(problem, job, space);
    });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
