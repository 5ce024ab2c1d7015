// The weighted sums of rows that have several points, and their tangents.
#include "cpu/points/point_blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Sums K vectors of channels, from the `first_vector`th on, over some of a block's points.
template <int K, int N, class T, class Real>
ROIPOOL_INLINE void sum_vectors(const HeadCells<T>& cells, const BlockCorners<Real>& corners,
                                Range points, int64_t first_vector, int64_t channels, Real* sums) {
  using V = Channels<Real, N>;
  int64_t starts[K];
  unrolled<K>([&](int k) ROIPOOL_LAMBDA {
    starts[k] = k < K - 1 ? (first_vector + k) * N : start_of_vector<N>(first_vector + k, channels);
  });
  // The upper and the lower corners have sums of their own, so that fewer additions wait.
  V totals[2][K];
  unrolled<K>([&](int k) ROIPOOL_LAMBDA { totals[0][k] = totals[1][k] = -V{}; });
  for (int i = points.begin; i < points.end; ++i) {
    unrolled<4>([&](int corner) ROIPOOL_LAMBDA {
      const T* const cell = cells[corners.cells[corner][i]];
      const V weight = broadcast<V>(corners.weights[corner][i]);
      unrolled<K>([&](int k) ROIPOOL_LAMBDA {
        V& total = totals[corner / 2][k];
        total = add_product(weight, load_channels<Real, N>(cell + starts[k]), total);
      });
    });
  }
  unrolled<K>([&](int k) ROIPOOL_LAMBDA { store(sums + starts[k], totals[0][k] + totals[1][k]); });
}

template <class T, int N>
void sum_rows(const PointsProblem& problem, const PointJob& job, bool bypass_cache,
              Workspace& space) {
  using Real = RealOf<T>;
  const int64_t channels = problem.channels;
  const T* const zeros = zeros_in<T>(space.tile, channels);
  Real* const sums = space.values.reserve<Real>(channels);
  Real* const further_sums = space.columns.reserve<Real>(channels);
  const int64_t first_head = problem.first_head(job.first_row);
  const T* const values = static_cast<const T*>(problem.values);
  const int64_t entry = first_head - first_head % problem.heads;
  const auto width = static_cast<int>(round_up(channels, N));
  BlockCorners<Real> corners;
  for_blocks(problem, job, [&](const PointBlock& block) {
    find_corners(problem, *job.levels, block, corners);
    const bool continues_row = block.first_point > 0;
    const bool ends_row = block.first_point + block.row_points == problem.row_points();
    int64_t head = block.first_row % problem.heads;
    for (int i = 0; i < block.rows; ++i, head = head + 1 == problem.heads ? 0 : head + 1) {
      const HeadCells<T> cells{values + (entry + head) * channels, problem.cell_stride(), zeros};
      const Range points{i * block.row_points, (i + 1) * block.row_points};
      for_vector_groups<4, N>(width, [&](auto count, int channel) ROIPOOL_LAMBDA {
        sum_vectors<count.value, N>(cells, corners, points, channel / N, channels,
                                    continues_row ? further_sums : sums);
      });
      for (int64_t c = 0; continues_row && c < channels; ++c) sums[c] += further_sums[c];
      T* const result = static_cast<T*>(problem.sums) + block.row(i) * channels;
      if (ends_row) store_run(sums, channels, result, bypass_cache);
    }
  });
  finish_streams();
}

}  // namespace

void sum_points(const PointsProblem& problem, const PointJob& job, bool bypass_cache,
                Workspace& space) {
  with_channel_vectors(problem, [&](auto type, auto lanes) {
    sum_rows<decltype(type), lanes.value>(problem, job, bypass_cache, space);
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
