// The gradient of the values that points read, for one band of one head's cells.
#include "cpu/points/single_points.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// The points of a block that touch a band. Their corners' cells count from the band's first, and a
// corner outside it goes to a spare cell past its end, which saves a branch.
template <class Real>
struct BandPoints {
  BlockCorners<Real> corners;
  uint32_t bits[kPointBlock / kLanes<Real>];  // a word for each vector of points

  __attribute__((noinline)) void find(const PointGeometry& geometry, const LevelTable& levels,
                                      const PointBlock& block, Range band) {
    using Integers = typename ManyPoints<Real>::Integers;
    PointArrays<Real> points;
    points.read(geometry, block, geometry.points, geometry.weights);
    for_stencils(geometry, levels, block, points, [&](int i, const auto& stencil) ROIPOOL_LAMBDA {
      Integers touches{};
      unrolled<4>([&](int k) ROIPOOL_LAMBDA {
        const Integers cell = stencil.cell_with_share(k) - band.begin;
        const Integers is_inside = (cell >= 0) & (cell < band.size());
        corners.put(k, i, {is_inside ? cell : Integers{} + (band.size() + k), stencil.weight(k)});
        touches |= is_inside;
      });
      const int lanes = lesser(kLanes<Real>, block.size() - i);
      bits[i / kLanes<Real>] = mask_bits(touches) & ((1U << lanes) - 1);
    });
  }

  template <class Visit>
  ROIPOOL_INLINE void for_each(int count, const Visit& visit) const {
    for (int first = 0; first < count; first += kLanes<Real>) {
      for (uint32_t left = bits[first / kLanes<Real>]; left != 0; left &= left - 1) {
        visit(first + __builtin_ctz(left));
      }
    }
  }
};

// A cell's sums are whole vectors, the last of which repeats some channels of the one before.
template <int N, class T, class Real>
ROIPOOL_INLINE void add_point(const BlockCorners<Real>& corners, int i, const T* cotangent,
                              int64_t channels, int64_t width, Real* sums) {
  using V = Vector<Real, N>;
  Real* cells[4];
  V weights[4];
  unrolled<4>([&](int k) ROIPOOL_LAMBDA {
    cells[k] = sums + corners.cells[k][i] * width;
    weights[k] = broadcast<V>(corners.weights[k][i]);
  });
  for (int64_t c = 0; c < width; c += N) {
    const V values = load<Real, N>(cotangent + lesser(c, channels - N));
    unrolled<4>([&](int k) ROIPOOL_LAMBDA {
      store(cells[k] + c, multiply_add(weights[k], values, load<Real, N>(cells[k] + c)));
    });
  }
}

// Calls add(the point's place in the block, its row's) for the points of a block that touch the
// band.
template <class Real, class Add>
ROIPOOL_INLINE void for_points_in_band(const PointsAdjointProblem& problem, const PointJob& job,
                                       const PointBlock& block, Range band,
                                       BandPoints<Real>& points, const Add& add) {
  points.find(problem, *job.levels, block, band);
  // For each point of a block, multiplying by this and shifting divides exactly.
  const uint32_t inverse = (1U << 16) / block.row_points + 1;
  points.for_each(block.size(),
                  [&](int i) ROIPOOL_LAMBDA { add(i, static_cast<int>(i * inverse >> 16)); });
}

template <class T>
T* gradient_of_band(const PointsAdjointProblem& problem, const PointJob& job, Range band) {
  return static_cast<T*>(problem.gradient) + problem.first_head(job.first_row) * problem.channels +
         band.begin * problem.cell_stride();
}

// For cells of more than one vector.
template <class T>
void add_wide_cells(const PointsAdjointProblem& problem, const PointJob& job, Range band,
                    bool bypass_cache, Workspace& space) {
  using Real = RealOf<T>;
  constexpr int N = kLanes<Real>;
  const int64_t channels = problem.channels;
  const int64_t width = round_up(channels, N);
  Real* const sums = zeros_in<Real>(space.values, (band.size() + 4) * width);
  BandPoints<Real> points;
  for_blocks(problem, job, [&](const PointBlock& block) {
    for_points_in_band(problem, job, block, band, points, [&](int i, int row) ROIPOOL_LAMBDA {
      const T* const cotangent =
          static_cast<const T*>(problem.cotangent) + block.row(row) * channels;
      add_point<N>(points.corners, i, cotangent, channels, width, sums);
    });
  });
  T* const gradient = gradient_of_band<T>(problem, job, band);
  for (int64_t cell = 0; cell < band.size(); ++cell) {
    Real* const own = sums + cell * width;
    store(own + channels - N, load<Real>(own + width - N));
    store_run(own, channels, gradient + cell * problem.cell_stride(), bypass_cache);
  }
}

// A cell's sums are one vector of N lanes. Those past the channels hold anything.
template <class T, int N>
void add_narrow_cells(const PointsAdjointProblem& problem, const PointJob& job, Range band,
                      bool bypass_cache, Workspace& space) {
  using Real = RealOf<T>;
  const int64_t channels = problem.channels;
  Real* const sums = zeros_in<Real>(space.values, (band.size() + 4) * N);
  alignas(64) Real run[(kPointBlock + 1) * N] = {};
  BandPoints<Real> points;
  for_blocks(problem, job, [&](const PointBlock& block) {
    const int rows_in_a_run = block.step == 1 ? block.rows : 1;
    for (int row = 0; row < block.rows; row += rows_in_a_run) {
      widen_run(static_cast<const T*>(problem.cotangent) + block.row(row) * channels,
                rows_in_a_run * channels, run + row * channels);
    }
    for_points_in_band(problem, job, block, band, points, [&](int i, int row) ROIPOOL_LAMBDA {
      add_point<N>(points.corners, i, run + row * channels, N, N, sums);
    });
  });

  T* const gradient = gradient_of_band<T>(problem, job, band);
  if (problem.heads == 1 && channels == N)
    return store_run(sums, band.size() * channels, gradient, bypass_cache);
  const int64_t cells_in_a_run = problem.heads == 1 ? kPointBlock : 1;
  for (int64_t first = 0; first < band.size(); first += cells_in_a_run) {
    const int64_t count = lesser(cells_in_a_run, band.size() - first);
    for (int64_t i = 0; i < count; ++i)
      store(run + i * channels, load<Real, N>(sums + (first + i) * N));
    store_run(run, count * channels, gradient + first * problem.cell_stride(), bypass_cache);
  }
}

}  // namespace

void points_adjoint(const PointsAdjointProblem& problem, const PointJob& job, Range cells,
                    bool bypass_cache, Workspace& space) {
  with_built_element(problem.element, [&](auto type) {
    using T = decltype(type);
    if (problem.channels > kLanes<RealOf<T>>)
      return add_wide_cells<T>(problem, job, cells, bypass_cache, space);
    if (problem.channels == 1)
      return add_narrow_cells<T, 1>(problem, job, cells, bypass_cache, space);
    with_covering_vectors<RealOf<T>>(problem.channels, [&](auto lanes) {
      add_narrow_cells<T, lanes.value>(problem, job, cells, bypass_cache, space);
    });
  });
  finish_streams();
}

}  // namespace roipool::cpu::ROIPOOL_ISA
