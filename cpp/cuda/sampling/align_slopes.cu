// RoI Align's derivative with respect to the boxes, channels last.
//
// The tangent and its adjoint both read the cells that the forward pass reads, one piece at a time.
// A piece is a patch of bins and a slab of channels. The grid is (boxes, blocks that share a box's
// pieces).
#include "common/sampling/align_slopes.h"
#include "cuda/sampling/patch.cuh"
#include "cuda/sampling/shares.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 224;  // 7 warps, for 49 bins
constexpr int kBlocksPerProcessor = 4;
constexpr int kLoadsInFlight = 4;

// How a box's work is cut up.
struct Pieces {
  int lane_bits;
  int64_t slabs, count;

  Pieces(const Regions& regions, int packet)
      : lane_bits(cuda::lane_bits(regions.channels / packet)),
        slabs(ceil_div(regions.channels / packet, 1 << lane_bits)),
        count(Patch::count(regions) * slabs) {}
};

// Adds a bin's cells without the listed taps, for patches where a bin has more taps than shared
// memory holds.
template <class S, int N, class Sums>
ROIPOOL_COLD Sums add_uncached(const SlopeProblem& problem, const S* origin, int bin_y, int bin_x,
                               Sums sums) {
  using Source = Packet<S, N>;
  const auto box = Slopes::box<RealOf<S>>(problem, blockIdx.x);
  const MapShape& map = problem.levels[box.level].map;
  box.for_pairs(bin_y, bin_x, map.whole(), [&](int32_t y, int32_t x, auto down, auto across) {
    const S* const cell = origin + (y * map.width + x) * problem.regions.channels;
    sums.add(Source::widen(Source::load(cell)), down, across);
  });
  return sums;
}

template <class S, int N, class Weight, class Sums>
__device__ __forceinline__ void add_cached(const PatchTaps<Weight> (&taps)[2], const S* origin,
                                           uint32_t cell_bytes, int y, int x, Sums& sums) {
  using Source = Packet<S, N>;
  const auto& [down, across] = taps;
  const int columns = across.counts[x];
#pragma unroll 1
  for (int first = 0; first < columns; first += kLoadsInFlight) {
    const S* cells[kLoadsInFlight];
    Weight weights[kLoadsInFlight];
    for (int k = 0; k < kLoadsInFlight; ++k) {
      cells[k] = advance(origin, across.cells[x][min(first + k, columns - 1)], cell_bytes);
      weights[k] = across.weights[x][min(first + k, columns - 1)];
    }
#pragma unroll 1
    for (int i = 0; i < down.counts[y]; ++i) {
      typename Source::Words values[kLoadsInFlight];
      for (int k = 0; k < kLoadsInFlight; ++k) {
        values[k] = Source::load(advance(cells[k], down.cells[y][i], cell_bytes));
      }
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (first + k < columns) sums.add(Source::widen(values[k]), down.weights[y][i], weights[k]);
      }
    }
  }
}

// Goes through this thread's packets of the block's bins. For each packet, it calls `sums.begin`
// with the packet's place in the pooled array, then `sums.add(values, y's weight, x's weight)` for
// each cell of the bin, and then `sums.end`.
template <class S, int N, class Sums>
__device__ __forceinline__ void for_bins(const SlopeProblem& problem, Pieces pieces, Sums& sums) {
  using Real = RealOf<S>;
  __shared__ PatchTaps<Sloped<Real>> taps[2];
  __shared__ const S* image;

  const Regions& regions = problem.regions;
  const auto channels = static_cast<uint32_t>(regions.channels);
  const int bits = pieces.lane_bits;
  int64_t listed = -1;
  bool overflows = false;
  for (int64_t piece = blockIdx.y; piece < pieces.count; piece += gridDim.y) {
    const Patch patch = Patch::at(regions, piece / pieces.slabs);
    if (piece / pieces.slabs != listed) {
      listed = piece / pieces.slabs;
      __syncthreads();
      if (threadIdx.x < 32) {
        const auto box = Slopes::box<Real>(problem, blockIdx.x);
        const AlignLevel& level = problem.levels[box.level];
        overflows = list_taps(box, patch, taps);
        if (threadIdx.x == 0) {
          image = static_cast<const S*>(level.data) + box.image * level.map.cells() * channels;
        }
      }
      overflows = __syncthreads_or(threadIdx.x < 32 && overflows);
    }
    const uint32_t channel =
        ((piece % pieces.slabs << bits) + (threadIdx.x & ((1 << bits) - 1))) * N;
    if (channel >= channels) continue;
#pragma unroll 1
    for (auto item = static_cast<int>(threadIdx.x >> bits); item < patch.height * patch.width;
         item += kThreads >> bits) {
      const int y = item / patch.width;
      const int x = item % patch.width;
      const int bin = (patch.top + y) * regions.bins_x + patch.left + x;
      const int64_t element = (blockIdx.x * regions.bins() + bin) * channels + channel;
      sums.begin(problem, element);
      if (overflows) {
        sums = add_uncached<S, N>(problem, image + channel, patch.top + y, patch.left + x, sums);
      } else {
        add_cached<S, N>(taps, image + channel, channels * sizeof(S), y, x, sums);
      }
      sums.end(problem, element);
    }
  }
}

template <class T, int N>
struct BinTangent {
  using Real = RealOf<T>;

  Real corners[4];
  Packet<Real, N> sums;

  __device__ __forceinline__ void begin(const SlopeProblem& /*problem*/, int64_t /*element*/) {
    sums = sums.of(0);
  }
  __device__ __forceinline__ void add(const Packet<Real, N>& values, const Sloped<Real>& down,
                                      const Sloped<Real>& across) {
    const Real weight = corner_slopes(down, across).weight_tangent(corners);
    if (weight != 0) sums.add(weight, values);
  }
  __device__ __forceinline__ void end(const SlopeProblem& problem, int64_t element) const {
    sums.template as<T>().store(static_cast<T*>(problem.pooled) + element);
  }
};

template <class T, class S, int N>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    align_slope(const __grid_constant__ SlopeProblem problem, Pieces pieces) {
  BinTangent<T, N> tangent{};
  for (int i = 0; i < 4; ++i) {
    tangent.corners[i] =
        static_cast<const RealOf<T>*>(problem.corners)[int64_t{4} * blockIdx.x + i];
  }
  for_bins<S, N>(problem, pieces, tangent);
}

template <class T, int N>
struct CornerGradients {
  using Real = RealOf<T>;

  Real sums[4];
  Packet<Real, N> cotangent;

  __device__ __forceinline__ void begin(const SlopeProblem& problem, int64_t element) {
    using Source = Packet<T, N>;
    cotangent = Source::widen(Source::load(static_cast<const T*>(problem.pooled) + element));
  }
  __device__ __forceinline__ void add(const Packet<Real, N>& values, const Sloped<Real>& down,
                                      const Sloped<Real>& across) {
    Real product = 0;
    for (int i = 0; i < N; ++i) product = fma(cotangent.lanes[i], values.lanes[i], product);
    const CellSlopes<Real, 4> slopes = corner_slopes(down, across);
    // If the product is finite, a slope of 0 adds nothing, so the four slopes need no test.
    if (product - product == 0) {
      for (int i = 0; i < 4; ++i) sums[i] = fma(slopes.by[i], product, sums[i]);
      return;
    }
    for (int i = 0; i < 4; ++i) {
      if (slopes.by[i] != 0) sums[i] = fma(slopes.by[i], product, sums[i]);
    }
  }
  __device__ __forceinline__ void end(const SlopeProblem& /*problem*/, int64_t /*element*/) const {}
};

// Writes each block's share of its box's gradient to `shares`, which is [boxes, gridDim.y, 4].
template <class T, class S, int N>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    align_slope_adjoint(const __grid_constant__ SlopeProblem problem, Pieces pieces,
                        RealOf<T>* shares) {
  using Real = RealOf<T>;
  __shared__ Real of_warps[kThreads / 32][4];

  CornerGradients<T, N> own{};
  for_bins<S, N>(problem, pieces, own);
  for (int corner = 0; corner < 4; ++corner) {
    const Real sum = sum_of_warp(own.sums[corner]);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32][corner] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= 4) return;
  Real total = 0;
  for (const auto& warp : of_warps) total += warp[threadIdx.x];
  shares[4 * (int64_t{blockIdx.x} * gridDim.y + blockIdx.y) + threadIdx.x] = total;
}

}  // namespace

template <>
void solve(const SlopeProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  require_channels_last(regions);
  with_packets(problem, [&](auto type, auto source, auto lanes) {
    constexpr int N = decltype(lanes)::value;
    const Pieces pieces(regions, N);
    launch<align_slope<decltype(type), decltype(source), N>>(
        {regions.boxes(), lesser(pieces.count, Grid::kMostY)}, kThreads, stream, problem, pieces);
  });
}

template <>
void solve(const SlopeAdjointProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  require_channels_last(regions);
  with_packets(problem, [&](auto type, auto source, auto lanes) {
    using Real = RealOf<decltype(type)>;
    constexpr int N = decltype(lanes)::value;
    auto* const corners = static_cast<Real*>(problem.corners);
    auto* const shares = problem.parts == 1 ? corners : static_cast<Real*>(problem.shares);
    launch<align_slope_adjoint<decltype(type), decltype(source), N>>(
        {regions.boxes(), problem.parts}, kThreads, stream, SlopeProblem{problem},
        Pieces(regions, N), shares);
    if (problem.parts == 1) return;
    add_up_shares(shares, regions.boxes(), problem.parts, 4, corners, stream);
  });
}

}  // namespace roipool::cuda
