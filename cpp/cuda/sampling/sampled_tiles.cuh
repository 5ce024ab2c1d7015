// The tiles of every Sampling's backward pass. A tile is a square, and a warp owns one of its rows.
#pragma once

#include "common/sampling/align.h"
#include "cuda/runtime/tile_plan.cuh"

namespace roipool::cuda {

constexpr int kSide = 8;
static_assert(kSide >= kLeastTileHeight && kSide >= kLeastTileWidth);

template <class Sampling>
struct SampledPass {
  template <class Real>
  __device__ static BoxCells cells(const AlignProblem& problem, int64_t index) {
    const auto box = Sampling::template box<Real>(problem, index);
    return {box.level, box.window(problem.regions)};
  }
};

template <class Sampling, class T, class AddBoxes>
void enqueue_squares(const TiledAdjointProblem& problem, Stream stream, const AddBoxes& add_boxes) {
  Tiling tiling{};
  tiling.height = tiling.width = kSide;
  tiling.level_count = problem.level_count;
  for (int i = 0; i < problem.level_count; ++i) {
    tiling.levels[i].map = problem.levels[i].map;
    tiling.levels[i].gradient = problem.levels[i].data;
  }
  enqueue_tiled<SampledPass<Sampling>, T>(problem, tiling, stream, add_boxes);
}

// Adds a bin's value to a row of the tile, with a weight for each cell. A zero weight is skipped,
// so that a NaN reaches only the cells that its bin read.
template <class Real, int N>
__device__ __forceinline__ void add_to_row(const Real* weights, const Packet<Real, N>& value,
                                           Packet<Real, N> (&sums)[kSide]) {
  const auto shares = *reinterpret_cast<const Packet<Real, kSide>*>(weights);
#pragma unroll
  for (int c = 0; c < kSide; ++c) {
    if (shares.lanes[c] != 0) sums[c].add(shares.lanes[c], value);
  }
}

}  // namespace roipool::cuda
