// The backward pass of rotated and position-sensitive pooling, channels last.
//
// Working out a bin's geometry costs far more than adding one channel of the bin, so the geometry
// is worked out once for all of a block's channels. A block lists the bins that come near its tile.
// For each listed bin, one thread turns the bin's samples into a weight for every cell of the tile.
// Then each warp goes through the bins that have weight on the warp's row of the tile, with its
// lanes across the channels and its sums in registers.
//
// In position-sensitive pooling, each bin has channels of its own. A block then takes the channels
// of one bin, and lists only that bin of each box.
#pragma once

#include "cuda/runtime/warp.cuh"
#include "cuda/sampling/sampled_tiles.cuh"

namespace roipool::cuda::listed {

constexpr int kThreads = 32 * kSide;
// A thread's channels are a warp's width apart, which suits any count and alignment.
constexpr int kChannelsPerThread = 4;
constexpr int kSlab = 32 * kChannelsPerThread;
constexpr int kLoadsInFlight = 2;

// The bins that are near the tile, from one box for each thread. The bins are numbered one box
// after another.
struct NearBins {
  Window bins[kThreads];
  int box[kThreads];
  uint64_t end[kThreads];
  uint64_t warp_totals[kSide];

  // The whole block must call this, each thread with its own box. Returns the number of bins.
  __device__ __forceinline__ uint64_t list(int own_box, const Window& own_bins) {
    const uint64_t count = own_bins.cells();
    if (!__syncthreads_or(count != 0)) return 0;
    const PrefixSum<uint64_t> sum = prefix_sum(count, warp_totals);
    bins[threadIdx.x] = own_bins;
    box[threadIdx.x] = own_box;
    end[threadIdx.x] = sum.before + count;
    __syncthreads();
    return sum.total;
  }

  struct Bin {
    int box, y, x;
  };

  __device__ __forceinline__ Bin at(uint64_t number) const {
    const int i = first_where(kThreads, [&](int thread) { return end[thread] > number; });
    const Window own = bins[i];
    const auto place = static_cast<int>(number + own.cells() - end[i]);
    return {box[i], own.y.begin + place / own.x.size(), own.x.begin + place % own.x.size()};
  }
};

// The weights that up to kBins bins have on the cells of the tile.
template <class Real>
struct BinWeights {
  static constexpr int kBins = 512 / sizeof(Real);
  // The spare places spread the bins over the banks of shared memory.
  static constexpr int kLength = kSide * kSide + kWide<Real>;

  alignas(16) Real weights[kBins][kLength];
  int64_t first_element[kBins];  // of the bin's cotangent
  uint32_t rows[kBins];          // a bit for each row that has weight

  // Thread i works out the weights of one bin, and writes them to `weights[i]`.
  template <class Box>
  __device__ __forceinline__ void fill(const Box& box, int bin_y, int bin_x, const Window& cells,
                                       int64_t element) {
    Real* const own = weights[threadIdx.x];
    for (int i = 0; i < kSide * kSide; i += kWide<Real>) {
      *reinterpret_cast<Packet<Real, kWide<Real>>*>(own + i) = Packet<Real, kWide<Real>>::of(0);
    }
    uint32_t touched = 0;
    box.for_cells(bin_y, bin_x, cells, [&](int32_t y, int32_t x, Real weight) {
      own[(y - cells.y.begin) * kSide + (x - cells.x.begin)] += weight;
      touched |= 1U << (y - cells.y.begin);
    });
    rows[threadIdx.x] = touched;
    first_element[threadIdx.x] = element;
  }

  // Adds the first `count` bins to the warp's row of the tile. A whole warp must call this.
  // `channels` are the calling thread's channels.
  template <class T>
  __device__ __forceinline__ void add(const T* cotangent,
                                      const uint32_t (&channels)[kChannelsPerThread], int count,
                                      Packet<Real, kChannelsPerThread> (&sums)[kSide]) const {
    const unsigned row = threadIdx.x / 32;
    for (int first = 0; first < count; first += 32) {
      const int own = first + static_cast<int>(threadIdx.x % 32);
      unsigned rest = __ballot_sync(kWholeWarp, own < count && (rows[own] >> row & 1));
      while (rest != 0) {
        int bins[kLoadsInFlight];
        Packet<T, kChannelsPerThread> values[kLoadsInFlight];
#pragma unroll
        for (int k = 0; k < kLoadsInFlight; ++k) {
          bins[k] = rest == 0 ? -1 : first + __ffs(rest) - 1;
          values[k] = {};
          if (rest == 0) continue;
          rest &= rest - 1;
          const T* const bin = cotangent + first_element[bins[k]];
          for (int i = 0; i < kChannelsPerThread; ++i) {
            values[k].lanes[i] = bit_cast<T>(Packet<T, 1>::load(bin + channels[i]));
          }
        }
#pragma unroll
        for (int k = 0; k < kLoadsInFlight; ++k) {
          if (bins[k] < 0) break;
          add_to_row(weights[bins[k]] + row * kSide, values[k].template as<Real>(), sums);
        }
      }
    }
  }
};

template <class Sampling, class Box>
__device__ __forceinline__ Window bins_near(const Box& box, const Regions& regions,
                                            const Window& cells, int own_bin) {
  if constexpr (Sampling::kIsPositionSensitive) {
    const Range y{own_bin / regions.bins_x, own_bin / regions.bins_x + 1};
    const Range x{own_bin % regions.bins_x, own_bin % regions.bins_x + 1};
    const bool is_near = overlap(box.y.cells(y.begin, y.end), cells.y) &&
                         overlap(box.x.cells(x.begin, x.end), cells.x);
    return is_near ? Window{y, x} : Window{};
  } else {
    return box.bins_near(regions, cells);
  }
}

// The grid is (jobs * slabs * depth).
template <class Sampling, class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 2 : 3)
    listed_adjoint(const __grid_constant__ TiledAdjointProblem problem,
                   const __grid_constant__ Tiling tiling, unsigned slabs) {
  using Real = RealOf<T>;
  constexpr int kBins = BinWeights<Real>::kBins;
  __shared__ NearBins near;
  __shared__ BinWeights<Real> listed;

  const Regions& regions = problem.regions;
  const auto depth = static_cast<unsigned>(Sampling::kIsPositionSensitive ? regions.depth : 1);
  const auto own_bin = static_cast<int>(blockIdx.x % depth);
  const Job job = tiling.job(blockIdx.x / depth / slabs);
  if (job.is_idle()) return;
  const Window cells = tiling.cells(job.tile);
  const int64_t first_box = job.tile.entry * regions.rois;
  const uint32_t first_channel = blockIdx.x / depth % slabs * kSlab + threadIdx.x % 32;
  uint32_t channels[kChannelsPerThread];
  for (int i = 0; i < kChannelsPerThread; ++i) {
    channels[i] = min(first_channel + 32 * i, static_cast<uint32_t>(regions.channels - 1));
  }

  Packet<Real, kChannelsPerThread> sums[kSide];
  for (auto& cell : sums) cell = cell.of(0);

  const BoxRun run(problem.work, regions, problem.image, job.tile, 0, 1);
  for (unsigned start = 0; job.has_boxes() && start < run.size; start += kThreads) {
    const int own = run.at(start + threadIdx.x);
    Window bins{};
    if (own >= 0 && (run.has(own) & (problem.level[first_box + own] == job.tile.level))) {
      bins = bins_near<Sampling>(Sampling::template box<Real>(problem, first_box + own), regions,
                                 cells, own_bin);
    }
    // Each part takes an equal run of the listed bins, so even a single box is split.
    const uint64_t total = near.list(own, bins);
    const uint64_t length =
        job.part_place < 0 ? total : ceil_div(static_cast<int64_t>(total), job.part.count);
    const uint64_t end = lesser(total, (job.part.index + 1) * length);
    for (uint64_t first = job.part.index * length; first < end; first += kBins) {
      const auto count = static_cast<int>(lesser<uint64_t>(kBins, end - first));
      if (static_cast<int>(threadIdx.x) < count) {
        const NearBins::Bin bin = near.at(first + threadIdx.x);
        const int64_t box = first_box + bin.box;
        listed.fill(Sampling::template box<Real>(problem, box), bin.y, bin.x, cells,
                    (box * regions.bins() + bin.y * regions.bins_x + bin.x) * regions.channels);
      }
      __syncthreads();
      listed.add(static_cast<const T*>(problem.pooled), channels, count, sums);
      __syncthreads();
    }
  }

  const auto row = static_cast<int>(threadIdx.x / 32);
  if (row >= cells.y.size()) return;
  const TileSums<T> target(tiling, job.tile, job.part_place);
#pragma unroll
  for (int i = 0; i < kChannelsPerThread; ++i) {
    if (first_channel + 32 * i >= regions.channels) break;
#pragma unroll
    for (int c = 0; c < kSide; ++c) {
      if (c < cells.x.size()) target.store(row, c, channels[i] * depth + own_bin, sums[c].lanes[i]);
    }
  }
}

template <class Sampling>
void enqueue_adjoint(const SampleAdjointProblem<Sampling>& problem, Stream stream) {
  const Regions& regions = problem.regions;
  const int64_t slabs = ceil_div(regions.channels, kSlab);
  with_element(regions.element, [&](auto type) {
    using T = decltype(type);
    enqueue_squares<Sampling, T>(problem, stream, [&](const Tiling& tiling) {
      launch<listed_adjoint<Sampling, T>>({tiling.jobs() * slabs * regions.depth}, kThreads, stream,
                                          TiledAdjointProblem{problem}, tiling,
                                          static_cast<unsigned>(slabs));
    });
  });
}

}  // namespace roipool::cuda::listed
