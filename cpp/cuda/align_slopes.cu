// RoI Align's derivative in the boxes, channels last.
#include "common/align_slopes.h"
#include "cuda/sampling.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 256;

// Calls visit(the cell's channels, y's weight, x's weight) for each cell of a bin.
template <class S, class Box, class Visit>
__device__ __forceinline__ void for_cells(const SlopeProblem& problem, const Box& box, int32_t bin,
                                          const Visit& visit) {
  const Regions& regions = problem.regions;
  const MapShape& map = problem.levels[box.level].map;
  const S* const image = static_cast<const S*>(problem.levels[box.level].data) +
                         box.image * map.cells() * regions.channels;
  box.for_pairs(bin / regions.bins_x, bin % regions.bins_x, map.whole(),
                [&](int32_t y, int32_t x, auto down, auto across) {
                  visit(image + (y * map.width + x) * regions.channels, down, across);
                });
}

// A thread takes one element of the result.
template <class T, class S>
struct Push : SlopeProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    const BinPlace at(regions, index);
    const Real* const tangents = static_cast<const Real*>(corners) + 4 * at.box;
    Real sum = 0;
    for_cells<S>(*this, Slopes::box<Real>(*this, at.box), at.bin,
                 [&](const S* cell, auto down, auto across) {
                   sum = fma(weight_tangent(down, across, tangents), cast<Real>(cell[at.channel]),
                             sum);
                 });
    static_cast<T*>(pooled)[index] = cast<T>(sum);
  }
};

// A block takes one box. A group of lanes shares out a bin's channels, and the groups the bins.
template <class T, class S>
__global__ void __launch_bounds__(kThreads)
    pull(const __grid_constant__ SlopeProblem problem, int lane_bits) {
  using Real = RealOf<T>;
  __shared__ Real of_warps[kThreads / 32][4];

  const Regions& regions = problem.regions;
  const auto box = Slopes::box<Real>(problem, blockIdx.x);
  const int lanes = 1 << lane_bits;
  Real sums[4]{};
  for (auto bin = static_cast<int32_t>(threadIdx.x >> lane_bits); bin < regions.bins();
       bin += kThreads >> lane_bits) {
    const T* const cotangent = static_cast<const T*>(problem.pooled) +
                               (blockIdx.x * regions.bins() + bin) * regions.channels;
    for_cells<S>(problem, box, bin, [&](const S* cell, auto down, auto across) {
      Real product = 0;
#pragma unroll 4
      for (int64_t c = threadIdx.x & (lanes - 1); c < regions.channels; c += lanes) {
        product = fma(cast<Real>(cotangent[c]), cast<Real>(cell[c]), product);
      }
      for_corners(down, across, [&](int corner, Real slope) {
        sums[corner] = fma(slope, product, sums[corner]);
      });
    });
  }
  for (int corner = 0; corner < 4; ++corner) {
    for (int distance = 1; distance < 32; distance *= 2)
      sums[corner] += __shfl_xor_sync(kWholeWarp, sums[corner], distance);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32][corner] = sums[corner];
  }
  __syncthreads();
  if (threadIdx.x >= 4) return;
  Real total = 0;
  for (const auto& warp : of_warps) total += warp[threadIdx.x];
  static_cast<Real*>(problem.corners)[int64_t{4} * blockIdx.x + threadIdx.x] = total;
}

}  // namespace

template <>
void solve(const SlopeProblem& problem, Stream stream) {
  require_channels_last(problem.regions);
  with_elements(problem, [&](auto type, auto source) {
    launch_over(problem.regions.size(), stream, Push<decltype(type), decltype(source)>{problem});
  });
}

template <>
void solve(const SlopeAdjointProblem& problem, Stream stream) {
  require_channels_last(problem.regions);
  with_elements(problem, [&](auto type, auto source) {
    launch(pull<decltype(type), decltype(source)>, {problem.regions.boxes()}, kThreads, stream,
           SlopeProblem{problem}, lane_bits(problem.regions.channels));
  });
}

}  // namespace roipool::cuda
