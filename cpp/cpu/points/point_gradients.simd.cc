// The gradients of points and weights. They follow from four numbers for each point: the dot
// product of its row's cotangent with each corner's values.
#include "cpu/points/block_products.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// A row of one point reads cells that no earlier read leads up to, so their starts are fetched some
// rows ahead. The processor follows a long cell by itself.
template <class T, class Index>
ROIPOOL_INLINE void prefetch_cells(const PointBlock& block, int row, const HeadCells<T>& cells,
                                   const Index (&corners)[4][kPointBlock]) {
  constexpr int kAhead = 4;
  constexpr int kLines = 4;
  if (block.row_points != 1 || cells.stride < kLines * kLine<T> || row + kAhead >= block.rows)
    return;
  for (const auto& corner : corners) {
    prefetch<Cache::kSecond>(cells[corner[row + kAhead]], kLines * kLine<T>);
  }
}

// Widens a row of the cotangent to whole vectors. The last is 0 where it overlaps its neighbour.
template <int N, class T, class Real>
ROIPOOL_INLINE void read_cotangent(const T* row, int64_t channels, Real* vectors) {
  const int64_t whole = channels / N * N;
  for (int64_t c = 0; c < whole; c += N) store(vectors + c, load_channels<Real, N>(row + c));
  if (whole == channels) return;
  store(vectors + whole, load_channels<Real, N>(row + channels - N));
  for (int64_t c = channels - N; c < whole; ++c) vectors[whole + c - (channels - N)] = 0;
}

template <class T, int N>
void gradients_of_rows(const PointsSlopeAdjointProblem& problem, const PointJob& job,
                       Workspace& space) {
  using Real = RealOf<T>;
  using V = Channels<Real, N>;
  const int64_t channels = problem.channels;
  const int64_t vectors = ceil_div(channels, N);
  const T* const zeros = zeros_in<T>(space.tile, channels);
  Real* const cotangent = space.values.reserve<Real>(vectors * N);
  const int64_t first_head = problem.first_head(job.first_row);
  const T* const values = static_cast<const T*>(problem.values);
  const int64_t entry = first_head - first_head % problem.heads;
  // The lanes of the last vector that its neighbour lacks. In the others, 0 * infinity would be
  // NaN.
  Real fresh_lanes[N];
  for (int lane = 0; lane < N; ++lane) fresh_lanes[lane] = lane >= N - channels % N;
  const V is_fresh = load_channels<Real, N>(fresh_lanes);
  BlockProducts<Real> found;
  // The products of N points wait here, to be summed across their lanes together.
  V waiting[4][N] = {};
  for_blocks(problem, job, [&](const PointBlock& block) {
    found.find_cells(problem, *job.levels, block);
    int64_t head = block.first_row % problem.heads;
    for (int row = 0; row < block.rows; ++row, head = head + 1 == problem.heads ? 0 : head + 1) {
      const HeadCells<T> cells{values + (entry + head) * channels, problem.cell_stride(), zeros};
      prefetch_cells(block, row, cells, found.cells);
      read_cotangent<N>(static_cast<const T*>(problem.cotangent) + block.row(row) * channels,
                        channels, cotangent);
      for (int i = row * block.row_points; i < (row + 1) * block.row_points; ++i) {
        const T* corners[4];
        V products[4] = {};
        unrolled<4>([&](int k) ROIPOOL_LAMBDA { corners[k] = cells[found.cells[k][i]]; });
        const auto add_vector = [&](int64_t v, const auto& clean) ROIPOOL_LAMBDA {
          const V factor = load_channels<Real, N>(cotangent + v * N);
          const int64_t start = start_of_vector<N>(v, channels);
          unrolled<4>([&](int k) ROIPOOL_LAMBDA {
            const V cell = clean(load_channels<Real, N>(corners[k] + start));
            products[k] = add_product(factor, cell, products[k]);
          });
        };
        for (int64_t v = 0; v < channels / N; ++v)
          add_vector(v, [](V all) ROIPOOL_LAMBDA { return all; });
        if (channels % N != 0) {
          add_vector(vectors - 1,
                     [&](V last) ROIPOOL_LAMBDA { return is_fresh != 0 ? last : V{}; });
        }
        unrolled<4>([&](int k) ROIPOOL_LAMBDA { waiting[k][i % N] = products[k]; });
        if (i % N != N - 1 && i != block.size() - 1) continue;
        for (int k = 0; k < 4; ++k)
          store(&found.products[k][i - i % N], sum_of_each<N>(waiting[k]));
      }
    }
    found.write_gradients(problem, *job.levels, block);
  });
}

}  // namespace

void point_gradients(const PointsSlopeAdjointProblem& problem, const PointJob& job,
                     Workspace& space) {
  with_channel_vectors(problem, [&](auto type, auto lanes) {
    gradients_of_rows<decltype(type), lanes.value>(problem, job, space);
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
