// The backward pass of RoI max pooling, channels last.
//
// A tile's rows are cut into bands. Each thread owns the sums of one channel of one band, in shared
// memory. From the boxes, the block lists the bins that overlap its tile, since only their argmax
// can point into the tile. Each thread then reads the argmax of every listed bin. If the argmax is
// a cell of the thread's band, the thread adds the bin's cotangent to that cell.
#include "common/pool/pool.h"
#include "cuda/runtime/tile_plan.cuh"
#include "cuda/runtime/warp.cuh"

namespace roipool::cuda {
namespace {

constexpr int kListedBins = 1024;

// The bins of one axis that overlap a range of cells. Bisection finds them, as both ends of a bin
// rise with its index.
template <class Real>
__device__ __forceinline__ Range bins_meeting(const PoolAxis<Real>& axis, int bins, Range cells) {
  return {first_where(bins, [&](int bin) { return axis.bin(bin).end > cells.begin; }),
          first_where(bins, [&](int bin) { return axis.bin(bin).begin >= cells.end; })};
}

struct PoolPass {
  template <class Real>
  __device__ static BoxCells cells(const PoolProblem& problem, int64_t index) {
    const PoolBox<Real> box = pool_box<Real>(problem, index);
    return {0, {box.y.cells(0, problem.regions.bins_y), box.x.cells(0, problem.regions.bins_x)}};
  }
};

// The grid is (jobs * slabs). A tile is kBands bands of kHeight rows.
template <class T, class Index, int kBands, int kHeight, int kWidth, int kThreads,
          int kLoadsInFlight>
__global__ void __launch_bounds__(kThreads)
    pool_adjoint(const __grid_constant__ TiledPoolAdjointProblem problem,
                 const __grid_constant__ Tiling tiling, const Index* all_argmax, int slabs,
                 uint32_t argmax_bytes, uint32_t bin_bytes) {
  using Real = RealOf<T>;
  constexpr int kSlab = kThreads / kBands;
  __shared__ Real sums[kHeight * kWidth][kThreads];
  alignas(16) __shared__ uint32_t list[kListedBins + kLoadsInFlight];
  __shared__ uint32_t warp_totals[kThreads / 32];

  const Regions& regions = problem.regions;
  const MapShape& map = problem.map;
  const Job job = tiling.job(blockIdx.x / slabs);
  if (job.is_idle()) return;
  const Tile& tile = job.tile;
  const auto [rows, columns] = tiling.cells(tile);
  const int band_top = min(rows.begin + static_cast<int>(threadIdx.x / kSlab) * kHeight, rows.end);
  const unsigned height = min(kHeight, rows.end - band_top);
  const unsigned width = columns.size();
  const auto channels = static_cast<uint32_t>(regions.channels);
  const uint32_t channel = blockIdx.x % slabs * kSlab + threadIdx.x % kSlab;
  const unsigned corner =
      problem.first_position(tile.image) + static_cast<unsigned>(band_top) * map.width + tile.left;
  const int64_t first_box = tile.entry * regions.rois;
  const int64_t origin = first_box * regions.bins() * channels + min(channel, channels - 1);
  const Index* const argmax = all_argmax + origin;
  const T* const cotangent = static_cast<const T*>(problem.pooled) + origin;

  const auto add_listed = [&](int size) {
#pragma unroll 1
    for (int i = 0; channel < channels && i < size; i += kLoadsInFlight) {
      // The loaded values are widened later. Widening them here would wait for each load in turn.
      Index cells[kLoadsInFlight];
      T values[kLoadsInFlight];
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        cells[k] = static_cast<Index>(-1);
        values[k] = {};
        if (i + k >= size) continue;
        cells[k] = __ldg(advance(argmax, list[i + k], argmax_bytes));
        values[k] = bit_cast<T>(Packet<T, 1>::load(advance(cotangent, list[i + k], bin_bytes)));
      }
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        // Long division by the map's width gives the cell's row and column in the band. A cell
        // outside the band gets a row or a column that is too large.
        unsigned row = 0;
        unsigned column = static_cast<unsigned>(cells[k]) - corner;
        for (unsigned down = kHeight / 2; down > 0; down /= 2) {
          if (column >= down * map.width) column -= down * map.width, row += down;
        }
        if (row < height && column < width) {
          sums[row * kWidth + column][threadIdx.x] += cast<Real>(values[k]);
        }
      }
    }
  };

  for (int i = 0; i < kHeight * kWidth; ++i) sums[i][threadIdx.x] = 0;

  const BoxRun run(problem.work, regions, problem.image, tile, job.part.index, job.part.count);
  for (unsigned start = 0; job.has_boxes() && start < run.size; start += kThreads) {
    const int own = run.at(start + threadIdx.x);
    Range y{}, x{};
    if (own >= 0 && run.has(own)) {
      const PoolBox<Real> box = pool_box<Real>(problem, first_box + own);
      if (overlap(box.y.cells(0, regions.bins_y), rows) &&
          overlap(box.x.cells(0, regions.bins_x), columns)) {
        y = bins_meeting(box.y, regions.bins_y, rows);
        x = bins_meeting(box.x, regions.bins_x, columns);
      }
    }
    const uint32_t count = y.empty() || x.empty() ? 0 : y.size() * x.size();
    if (!__syncthreads_or(count != 0)) continue;
    const PrefixSum<uint32_t> listed = prefix_sum(count, warp_totals);

    int bin_y = y.begin;
    int bin_x = x.begin;
    uint32_t place = listed.before;
    for (uint32_t first = 0; first < listed.total; first += kListedBins) {
      for (; place < listed.before + count && place < first + kListedBins; ++place) {
        list[place - first] = (own * regions.bins_y + bin_y) * regions.bins_x + bin_x;
        if (++bin_x == x.end) bin_x = x.begin, ++bin_y;
      }
      __syncthreads();
      add_listed(static_cast<int>(min(uint32_t{kListedBins}, listed.total - first)));
      __syncthreads();
    }
  }

  if (channel >= channels) return;
  const TileSums<T> target(tiling, tile, job.part_place);
  for (unsigned row = 0; row < height; ++row) {
    for (unsigned column = 0; column < width; ++column) {
      target.store(band_top - tile.top + row, column, channel,
                   Packet<Real, 1>{{sums[row * kWidth + column][threadIdx.x]}});
    }
  }
}

template <class T, class Index, int kBands, int kHeight, int kWidth, int kThreads,
          int kLoadsInFlight>
void launch_adjoint(const TiledPoolAdjointProblem& problem, const Index* argmax, Stream stream) {
  const Regions& regions = problem.regions;
  const int64_t slabs = ceil_div(regions.channels, kThreads / kBands);
  Tiling maps{};
  static_assert(kBands * kHeight >= kLeastTileHeight && kWidth >= kLeastTileWidth);
  maps.height = kBands * kHeight;
  maps.width = kWidth;
  maps.level_count = 1;
  maps.levels[0].map = problem.map;
  maps.levels[0].gradient = problem.gradient;
  enqueue_tiled<PoolPass, T>(problem, maps, stream, [&](const Tiling& tiling) {
    launch<pool_adjoint<T, Index, kBands, kHeight, kWidth, kThreads, kLoadsInFlight>>(
        {tiling.jobs() * slabs}, kThreads, stream, problem, tiling, argmax, static_cast<int>(slabs),
        static_cast<uint32_t>(regions.channels * sizeof(Index)),
        static_cast<uint32_t>(regions.channels * sizeof(T)));
  });
}

template <class T, class Index>
void follow_argmax(const TiledPoolAdjointProblem& problem, const Index* argmax, Stream stream) {
  if (problem.regions.channels <= 32) {
    constexpr int kThreads = sizeof(T) == 8 ? 128 : 256;  // the sums fill 32 KB
    launch_adjoint<T, Index, kThreads / 16, 1, 32, kThreads, 8>(problem, argmax, stream);
  } else {
    launch_adjoint<T, Index, 1, 4, 8, 128, 16>(problem, argmax, stream);
  }
}

}  // namespace

template <>
void solve(const TiledPoolAdjointProblem& problem, Stream stream) {
  with_element(problem.regions.element, [&](auto type) {
    if (problem.narrow_argmax != nullptr) {
      follow_argmax<decltype(type)>(problem, problem.narrow_argmax, stream);
    } else {
      follow_argmax<decltype(type)>(problem, problem.argmax, stream);
    }
  });
}

}  // namespace roipool::cuda
