// The gradient of the values that points read, for one band of one head's cells.
#include "cpu/points/point_blocks.h"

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
  using V = Channels<Real, N>;
  Real* cells[4];
  V weights[4];
  unrolled<4>([&](int k) ROIPOOL_LAMBDA {
    cells[k] = sums + corners.cells[k][i] * width;
    weights[k] = broadcast<V>(corners.weights[k][i]);
  });
  for (int64_t c = 0; c < width; c += N) {
    const V values = load_channels<Real, N>(cotangent + lesser(c, channels - N));
    unrolled<4>([&](int k) ROIPOOL_LAMBDA {
      store(cells[k] + c, add_product(weights[k], values, load_channels<Real, N>(cells[k] + c)));
    });
  }
}

template <class T, int N>
void add_to_band(const PointsAdjointProblem& problem, const PointJob& job, Range band,
                 bool bypass_cache, Workspace& space) {
  using Real = RealOf<T>;
  const int64_t channels = problem.channels;
  const int64_t width = round_up(channels, N);
  const int64_t count = (band.size() + 4) * width;
  Real* const sums = space.values.reserve<Real>(count);
  memset(sums, 0, count * sizeof(Real));
  BandPoints<Real> points;
  for_blocks(problem, job, [&](const PointBlock& block) {
    points.find(problem, *job.levels, block, band);
    // For each point of a block, multiplying by this and shifting divides exactly.
    const uint32_t inverse = (1U << 16) / block.row_points + 1;
    points.for_each(block.size(), [&](int i) ROIPOOL_LAMBDA {
      const int64_t row = block.row(static_cast<int>(i * inverse >> 16));
      add_point<N>(points.corners, i, static_cast<const T*>(problem.cotangent) + row * channels,
                   channels, width, sums);
    });
  });
  T* const gradient =
      static_cast<T*>(problem.gradient) + problem.first_head(job.first_row) * channels;
  for (int64_t cell = 0; cell < band.size(); ++cell) {
    Real* const own = sums + cell * width;
    store(own + channels - N, load_channels<Real, N>(own + width - N));
    store_run(own, channels, gradient + (band.begin + cell) * problem.cell_stride(), bypass_cache);
  }
  finish_streams();
}

}  // namespace

void points_adjoint(const PointsAdjointProblem& problem, const PointJob& job, Range cells,
                    bool bypass_cache, Workspace& space) {
  with_channel_vectors(problem, [&](auto type, auto lanes) {
    add_to_band<decltype(type), lanes.value>(problem, job, cells, bypass_cache, space);
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
