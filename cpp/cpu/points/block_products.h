// What the kernels for the gradients of points share.
#pragma once

#include "cpu/points/point_blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {

// A block's points, their corners' cells, and those cells' dot products.
template <class Real>
struct BlockProducts {
  PointArrays<Real> points;
  alignas(64) IntegerLike<Real> cells[4][kPointBlock];
  alignas(64) Real products[4][kPointBlock] = {};

  __attribute__((noinline)) void find_cells(const PointGeometry& geometry, const LevelTable& levels,
                                            const PointBlock& block) {
    points.read(geometry, block, geometry.points, geometry.weights);
    for_stencils(geometry, levels, block, points, [&](int i, const auto& stencil) ROIPOOL_LAMBDA {
      unrolled<4>([&](int k) ROIPOOL_LAMBDA { store(&cells[k][i], stencil.cell(k)); });
    });
  }

  __attribute__((noinline)) void write_gradients(const PointsSlopeAdjointProblem& problem,
                                                 const LevelTable& levels,
                                                 const PointBlock& block) const {
    alignas(64) Real fields[3][kPointBlock];
    for_stencils(problem, levels, block, points, [&](int i, const auto& stencil) ROIPOOL_LAMBDA {
      Vector<Real> of_corners[4];
      unrolled<4>([&](int k) ROIPOOL_LAMBDA { of_corners[k] = load<Real>(&products[k][i]); });
      const auto gradient = stencil.gradient(of_corners);
      store(&fields[0][i], gradient.x);
      store(&fields[1][i], gradient.y);
      store(&fields[2][i], gradient.weight);
    });
    const int64_t first = block.first_row * problem.row_points() + block.first_point;
    Real* const pairs = static_cast<Real*>(problem.point_gradient) + 2 * first;
    for (int i = 0; i < block.size(); ++i) {
      pairs[2 * i] = fields[0][i];
      pairs[2 * i + 1] = fields[1][i];
    }
    memcpy(static_cast<Real*>(problem.weight_gradient) + first, fields[2],
           block.size() * sizeof(Real));
  }
};

// Lane i of the result is the sum of all lanes of vectors[i]. Each step halves the vectors.
template <int N, int Block = N / 2, class V>
ROIPOOL_INLINE V sum_of_each(V* vectors) {
  if constexpr (Block == 0) {
    return vectors[0];
  } else {
    constexpr auto kAll = std::make_integer_sequence<int, N>{};
    unrolled<Block>([&](int i) ROIPOOL_LAMBDA {
      const V a = vectors[i];
      const V b = vectors[i + Block];
      vectors[i] =
          exchange_blocks<Block, false>(a, b, kAll) + exchange_blocks<Block, true>(a, b, kAll);
    });
    return sum_of_each<N, Block / 2>(vectors);
  }
}

}  // namespace roipool::cpu::ROIPOOL_ISA
