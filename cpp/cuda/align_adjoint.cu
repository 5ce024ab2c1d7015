// The transpose of RoI Align, channels last. A warp takes one row of the tile for 32 packets, and
// keeps its sums in registers.
#include "common/align.h"
#include "cuda/tiles.cuh"

namespace roipool::cuda {
namespace {

constexpr int kSide = 8;
constexpr int kPatchBins = 16;  // half a warp
constexpr int kBatchBoxes = 16;
constexpr int kLoadsInFlight = 4;
using Square = Tile<kSide, kSide>;

// Whether a box may have weight on a side of the tile, without a division. It errs toward yes.
template <class Real>
__device__ __forceinline__ bool may_reach(Real low, Real high, bool aligned, int begin) {
  const Real offset = aligned ? Real{0.5} : Real{0};
  const Real start = low - offset;
  const Real stop = aligned ? high - offset : greater(high, start + 1);
  const Real slack = Real{1} + (fabs(start) + fabs(stop)) * Real{1e-6};
  return greater(start, stop) + slack >= static_cast<Real>(begin) &&
         lesser(start, stop) - slack <= static_cast<Real>(begin + kSide - 1);
}

// The bins that have samples within a cell of a side of the tile.
template <class Real>
__device__ __forceinline__ Range bins_reaching(const AlignAxis<Real>& axis, int bins, int begin) {
  if (axis.samples == 0) return {};
  // Mirrored if need be, so that positions rise with the bins.
  const Real sign = axis.step < 0 ? -1 : 1;
  const Real before = sign * static_cast<Real>(begin - 1);
  const Real after = sign * static_cast<Real>(begin + kSide);
  const auto at = [&](int bin, Real sample) { return sign * axis.position(bin, sample); };
  return {first_where(bins,
                      [&](int bin) { return at(bin, axis.samples - 1) >= lesser(before, after); }),
          first_where(bins, [&](int bin) { return at(bin, 0) > greater(before, after); })};
}

// What a patch of one box's bins gives to the tile.
template <class Real>
struct PatchWeights {
  alignas(16) Real x[kPatchBins][kSide];
  Real y[kPatchBins][kSide];
  uint32_t bins_of_row[kSide];  // a bit for each row of bins
  uint32_t bins_across;
  uint32_t first_bin;

  // By a whole warp: half of its lanes for each axis, a lane for each bin.
  __device__ __forceinline__ void fill(const AlignBox<Real>& box, const Regions& regions,
                                       const Square& tile, int bin_y, int bin_x) {
    const auto lane = static_cast<int>(threadIdx.x % 32);
    const bool is_x = lane >= kPatchBins;
    const int bin = (is_x ? bin_x : bin_y) + lane % kPatchBins;
    Real* const weights = is_x ? x[lane % kPatchBins] : y[lane];
    for (int k = 0; is_x && k < kSide; ++k) weights[k] = 0;
    unsigned touched = 0;
    if (bin < (is_x ? regions.bins_x : regions.bins_y)) {
      const AlignAxis<Real> axis = is_x ? box.x : box.y;
      const int begin = is_x ? tile.left : tile.top;
      axis.for_taps(bin, {begin, min(begin + kSide, axis.length)}, [&](Tap<Real> tap) {
        weights[tap.cell - begin] = tap.weight;
        touched |= 1U << (tap.cell - begin);
      });
    }
    const unsigned any = __ballot_sync(kWholeWarp, touched != 0);
    if (lane == 0) bins_across = any >> kPatchBins, first_bin = bin_y * regions.bins_x + bin_x;
    for (int row = 0; row < kSide; ++row) {
      const unsigned bins = __ballot_sync(kWholeWarp, touched >> row & 1);
      if (lane == 0) bins_of_row[row] = bins & 0xFFFFU;
    }
  }

  // Adds the patch's share of one packet of a box's cotangent to a row of the tile.
  template <class T, int N>
  __device__ __forceinline__ void spread(const T* cotangent, int bins_x, uint32_t bin_bytes,
                                         int row, Packet<Real, N> (&sums)[kSide]) const {
    using Source = Packet<T, N>;
    const unsigned bins_down = bins_of_row[row];
    if (bins_down == 0 || bins_across == 0) return;
    const T* const patch = advance(cotangent, first_bin, bin_bytes);
    const int end = 32 - __clz(bins_across);
#pragma unroll 1
    for (int q = __ffs(bins_across) - 1; q < end; q += kLoadsInFlight) {
      Packet<Real, N> columns[kLoadsInFlight];
      for (auto& column : columns) column = Packet<Real, N>::of(0);
#pragma unroll 1
      for (unsigned rest = bins_down; rest != 0; rest &= rest - 1) {
        const int p = __ffs(rest) - 1;
        typename Source::Words values[kLoadsInFlight];
#pragma unroll
        for (int k = 0; k < kLoadsInFlight; ++k) {
          values[k] = {};
          if (q + k < end) values[k] = Source::load(advance(patch, p * bins_x + q + k, bin_bytes));
        }
        for (int k = 0; k < kLoadsInFlight; ++k) {
          columns[k].add(y[p][row], Source::widen(values[k]));
        }
      }
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (q + k >= end) break;
        const auto shares = *reinterpret_cast<const Packet<Real, kSide>*>(x[q + k]);
        // A zero weight is skipped, so that a NaN reaches only the cells that its bin read.
#pragma unroll
        for (int c = 0; c < kSide; ++c) {
          if (shares.lanes[c] != 0) sums[c].add(shares.lanes[c], columns[k]);
        }
      }
    }
  }
};

template <class T, int N, int kGroups, int kBlocksPerProcessor>
__global__ void __launch_bounds__(32 * kSide * kGroups, kBlocksPerProcessor)
    align_adjoint(const __grid_constant__ TiledAdjointProblem problem, int slabs,
                  uint32_t bin_bytes) {
  using Real = RealOf<T>;
  constexpr int kWarps = kSide * kGroups;
  constexpr int kThreads = 32 * kWarps;
  __shared__ PatchWeights<Real> batch[kBatchBoxes];
  __shared__ Range reach[kBatchBoxes][2];
  __shared__ int hits[kThreads], warp_counts[kWarps];

  const Regions& regions = problem.regions;
  unsigned tile_index = blockIdx.x / slabs;
  const int level_index = Square::take_level(problem, tile_index);
  const AlignLevel& level = problem.levels[level_index];
  const Square tile = Square::at(level.map, tile_index);
  const int64_t first_box = tile.entry * regions.rois;

  const auto warp = static_cast<int>(threadIdx.x / 32);
  const int row = warp % kSide;
  const auto channels = static_cast<uint32_t>(regions.channels);
  const uint32_t channel =
      ((blockIdx.x % slabs * kGroups + warp / kSide) * 32 + threadIdx.x % 32) * N;
  const bool is_active = channel < channels && tile.top + row < level.map.height;
  const bool has_many_bins = regions.bins_y > kPatchBins || regions.bins_x > kPatchBins;

  Packet<Real, N> sums[kSide];
  for (auto& cell : sums) cell = Packet<Real, N>::of(0);

  const auto add_batch = [&](const int* boxes, int size) {
    // With several patches to a box, only those that reach the tile are visited.
    int down = 1;
    int across = 1;
    if (has_many_bins) {
      if (static_cast<int>(threadIdx.x) < 2 * size) {
        const AlignBox<Real> box = align_box<Real>(problem, first_box + boxes[threadIdx.x / 2]);
        const bool is_x = threadIdx.x % 2 != 0;
        reach[threadIdx.x / 2][is_x] =
            bins_reaching(is_x ? box.x : box.y, is_x ? regions.bins_x : regions.bins_y,
                          is_x ? tile.left : tile.top);
      }
      __syncthreads();
#pragma unroll 1
      for (int i = 0; i < size; ++i) {
        down = greater(down, reach[i][0].size());
        across = greater(across, reach[i][1].size());
      }
    }
    for (int y = 0; y < down; y += kPatchBins) {
      for (int x = 0; x < across; x += kPatchBins) {
        for (int i = warp; i < size; i += kWarps) {
          batch[i].fill(align_box<Real>(problem, first_box + boxes[i]), regions, tile,
                        has_many_bins ? reach[i][0].begin + y : 0,
                        has_many_bins ? reach[i][1].begin + x : 0);
        }
        __syncthreads();
        for (int i = 0; is_active && i < size; ++i) {
          const T* const cotangent = static_cast<const T*>(problem.pooled) + channel +
                                     (first_box + boxes[i]) * regions.bins() * channels;
          batch[i].spread(cotangent, regions.bins_x, bin_bytes, row, sums);
        }
        __syncthreads();
      }
    }
  };

  const BoxRun run(problem.work, regions, problem.image, tile.entry, tile.image);
  const auto scale = static_cast<Real>(level.scale);
  for (unsigned start = run.begin; start < run.end; start += kThreads) {
    int own = run.at(start + threadIdx.x);
    if (own >= 0) {
      const Real* const corners = static_cast<const Real*>(problem.boxes) + 4 * (first_box + own);
      const bool hit =
          (problem.level[first_box + own] == level_index) &
          may_reach(corners[0] * scale, corners[2] * scale, problem.aligned, tile.left) &
          may_reach(corners[1] * scale, corners[3] * scale, problem.aligned, tile.top);
      if (!hit) own = -1;
    }
    const int found = list_hits(own, hits, warp_counts);
    for (int first = 0; first < found; first += kBatchBoxes) {
      add_batch(hits + first, min(kBatchBoxes, found - first));
    }
  }

  if (!is_active) return;
  const MapShape& map = level.map;
  const Sums<T> target(problem.work, regions, map, level.data, problem.cells_before(level_index));
  const int64_t corner =
      (int64_t{tile.image} * map.height + tile.top + row) * map.width + tile.left;
#pragma unroll
  for (int c = 0; c < kSide; ++c) {
    if (tile.left + c < map.width)
      target.store(tile.entry, (corner + c) * channels + channel, sums[c]);
  }
}

template <class T, int N, int kGroups, int kBlocksPerProcessor>
void launch_adjoint(const TiledAdjointProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  const int64_t slabs = ceil_div(regions.channels / N, 32 * kGroups);
  const int64_t tiles = Square::count(problem);
  launch(align_adjoint<T, N, kGroups, kBlocksPerProcessor>, {tiles * slabs, problem.work.parts},
         32 * kSide * kGroups, stream, problem, static_cast<int>(slabs),
         static_cast<uint32_t>(regions.channels * sizeof(T)));
  add_up_parts<T>(problem, stream);
}

}  // namespace

template <>
void solve(const TiledAdjointProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  find_starts(problem.work, regions, problem.image, stream);
  with_element(regions.element, [&](auto type) {
    using T = decltype(type);
    constexpr int N = kWide<RealOf<T>>;
    const bool wide = regions.channels % N == 0 && arrays_are_aligned(problem) &&
                      is_aligned(problem.work.partial);
    (wide ? launch_adjoint<T, N, 2, 1> : launch_adjoint<T, 1, 1, 4>)(problem, stream);
  });
}

}  // namespace roipool::cuda
