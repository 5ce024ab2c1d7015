// The adjoint of RoI Align, channels last.
//
// A block owns a tile of 8 x 8 cells, and each of its warps owns one row of the tile. Each lane has
// a packet of channels, and keeps its sums in registers. The block scans its image's boxes, and
// takes the boxes that may reach the tile in batches.
//
// Bins are separable, so for each box of a batch one warp works out two small tables: the weight of
// each row of bins on each row of the tile, and the weight of each column of bins on each column of
// the tile. Every warp then goes through the batch. For each column of bins, the warp adds up the
// bins that have weight on the warp's row, and spreads that sum over the row's 8 cells.
#include "cuda/sampling/patch.cuh"
#include "cuda/sampling/sampled_tiles.cuh"

namespace roipool::cuda {
namespace {

constexpr int kBatchBoxes = 16;
constexpr int kLoadsInFlight = 4;

// Lists the items that are not negative, in the threads' order, and returns how many there are.
__device__ __forceinline__ int list_hits(int item, int* list, int* warp_counts) {
  const unsigned votes = __ballot_sync(kWholeWarp, item >= 0);
  const unsigned lane = threadIdx.x % 32;
  const unsigned warp = threadIdx.x / 32;
  if (lane == 0) warp_counts[warp] = __popc(votes);
  const int total = __syncthreads_count(item >= 0);
  if (total == 0) return 0;
  if (item >= 0) {
    int place = __popc(votes & ((1U << lane) - 1));
    for (unsigned i = 0; i < warp; ++i) place += warp_counts[i];
    list[place] = item;
  }
  __syncthreads();
  return total;
}

// Whether a box may have weight on the tile along one axis, where the tile starts at cell `begin`.
// The test needs no division, and errs toward yes.
template <class Real>
__device__ __forceinline__ bool may_reach(Real low, Real high, bool aligned, int begin) {
  const Real offset = aligned ? Real{0.5} : Real{0};
  const Real start = low - offset;
  const Real stop = aligned ? high - offset : greater(high, start + 1);
  const Real slack = Real{1} + (fabs(start) + fabs(stop)) * Real{1e-6};
  return greater(start, stop) + slack >= static_cast<Real>(begin) &&
         lesser(start, stop) - slack <= static_cast<Real>(begin + kSide - 1);
}

// The bins of one axis that have samples in the tile, or within one cell of it.
template <class Real>
__device__ __forceinline__ Range bins_reaching(const AlignAxis<Real>& axis, int bins, int begin) {
  if (axis.samples == 0) return {};
  // The axis is mirrored if need be, so that positions rise with the bins.
  const Real sign = axis.step < 0 ? -1 : 1;
  const Real before = sign * static_cast<Real>(begin - 1);
  const Real after = sign * static_cast<Real>(begin + kSide);
  const auto at = [&](int bin, Real sample) { return sign * axis.position(bin, sample); };
  return {first_where(bins,
                      [&](int bin) { return at(bin, axis.samples - 1) >= lesser(before, after); }),
          first_where(bins, [&](int bin) { return at(bin, 0) > greater(before, after); })};
}

// The weights that a patch of one box's bins has on the tile's columns and rows.
template <class Real>
struct PatchWeights {
  alignas(16) Real x[kPatchBins][kSide];
  Real y[kPatchBins][kSide];
  // For each row of the tile, a bit for each row of bins that has weight on it.
  uint32_t bins_of_row[kSide];
  uint32_t bins_across;
  uint32_t first_bin;

  // A whole warp must call this. Half of its lanes take each axis, with a lane for each bin.
  __device__ __forceinline__ void fill(const AlignBox<Real>& box, const Regions& regions,
                                       const Tile& tile, int bin_y, int bin_x) {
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

  // A whole warp must call this.
  __device__ __forceinline__ void clear() {
    if (threadIdx.x % 32 < kSide) bins_of_row[threadIdx.x % 32] = 0;
    if (threadIdx.x % 32 == 0) bins_across = 0;
  }

  // Adds the patch's share of one packet of a box's cotangent to a row of the tile.
  template <class T, int N>
  __device__ __forceinline__ void add_to(const T* cotangent, int bins_x, uint32_t bin_bytes,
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
        add_to_row(x[q + k], columns[k], sums);
      }
    }
  }
};

// The box at a place of the run, if that box may reach the tile; else -1. The tests are joined with
// `&`, so that their loads do not wait for each other.
template <class Real>
__device__ __forceinline__ int box_near(const AlignProblem& problem, const BoxRun& run,
                                        const Tile& tile, unsigned place) {
  const int own = run.at(place);
  if (own < 0) return -1;
  const int64_t box = tile.entry * problem.regions.rois + own;
  const Real* const corners = static_cast<const Real*>(problem.boxes) + 4 * box;
  const auto scale = static_cast<Real>(problem.levels[tile.level].scale);
  const bool is_near =
      run.has(own) & (problem.level[box] == tile.level) &
      may_reach(corners[0] * scale, corners[2] * scale, problem.aligned, tile.left) &
      may_reach(corners[1] * scale, corners[3] * scale, problem.aligned, tile.top);
  return is_near ? own : -1;
}

// Used when boxes have several patches. Writes each box's reach, which is its bins that reach the
// tile. Returns the largest number of bins that any reach has down, and the largest across.
template <class Real>
__device__ __forceinline__ Window find_reach(const AlignProblem& problem, const Tile& tile,
                                             const int* boxes, int size,
                                             Range (&reach)[kBatchBoxes][2]) {
  const Regions& regions = problem.regions;
  if (static_cast<int>(threadIdx.x) < 2 * size) {
    const AlignBox<Real> box =
        align_box<Real>(problem, tile.entry * regions.rois + boxes[threadIdx.x / 2]);
    const bool is_x = threadIdx.x % 2 != 0;
    reach[threadIdx.x / 2][is_x] = bins_reaching(
        is_x ? box.x : box.y, is_x ? regions.bins_x : regions.bins_y, is_x ? tile.left : tile.top);
  }
  __syncthreads();
  Window most{{0, 1}, {0, 1}};
#pragma unroll 1
  for (int i = 0; i < size; ++i) {
    most.y.end = greater(most.y.end, reach[i][0].size());
    most.x.end = greater(most.x.end, reach[i][1].size());
  }
  return most;
}

// The grid is (jobs * slabs). A slab is kGroups times 32 packets.
template <class T, int N, int kGroups, int kBlocksPerProcessor>
__global__ void __launch_bounds__(32 * kSide * kGroups, kBlocksPerProcessor)
    align_adjoint(const __grid_constant__ TiledAdjointProblem problem,
                  const __grid_constant__ Tiling tiling, int slabs, uint32_t bin_bytes) {
  using Real = RealOf<T>;
  constexpr int kWarps = kSide * kGroups;
  constexpr int kThreads = 32 * kWarps;
  __shared__ PatchWeights<Real> batch[kBatchBoxes];
  __shared__ Range reach[kBatchBoxes][2];
  __shared__ int hits[kThreads], warp_counts[kWarps];

  const Regions& regions = problem.regions;
  const Job job = tiling.job(blockIdx.x / slabs);
  if (job.is_idle()) return;
  const Tile& tile = job.tile;
  const Part& part = job.part;
  const Window cells = tiling.cells(tile);
  const int64_t first_box = tile.entry * regions.rois;

  const auto warp = static_cast<int>(threadIdx.x / 32);
  const int row = warp % kSide;
  const auto channels = static_cast<uint32_t>(regions.channels);
  const uint32_t channel =
      ((blockIdx.x % slabs * kGroups + warp / kSide) * 32 + threadIdx.x % 32) * N;
  const bool is_active = channel < channels && row < cells.y.size();
  // A tile's parts take the boxes in turn. If boxes have several patches, every part visits every
  // box, and the parts take the patches in turn.
  const bool has_patches = regions.bins_y > kPatchBins || regions.bins_x > kPatchBins;
  const BoxRun run(problem.work, regions, problem.image, tile, has_patches ? 0 : part.index,
                   has_patches ? 1 : part.count);

  Packet<Real, N> sums[kSide];
  for (auto& cell : sums) cell = Packet<Real, N>::of(0);

  // Adds the `turn`th patch of each box of a batch. That patch begins y bins down and x bins across
  // from the start of the box's reach.
  const auto add_patches = [&](const int* boxes, int size, int y, int x, unsigned turn) {
    for (int i = warp; i < size; i += kWarps) {
      if (has_patches && (boxes[i] + turn) % part.count != part.index) {
        batch[i].clear();
      } else {
        batch[i].fill(align_box<Real>(problem, first_box + boxes[i]), regions, tile,
                      has_patches ? reach[i][0].begin + y : 0,
                      has_patches ? reach[i][1].begin + x : 0);
      }
    }
    __syncthreads();
    for (int i = 0; is_active && i < size; ++i) {
      const T* const cotangent = static_cast<const T*>(problem.pooled) + channel +
                                 (first_box + boxes[i]) * regions.bins() * channels;
      batch[i].add_to(cotangent, regions.bins_x, bin_bytes, row, sums);
    }
    __syncthreads();
  };

  const auto add_batch = [&](const int* boxes, int size) {
    const Window most =
        has_patches ? find_reach<Real>(problem, tile, boxes, size, reach) : Window{{0, 1}, {0, 1}};
    unsigned turn = 0;
    for (int y = 0; y < most.y.end; y += kPatchBins) {
      for (int x = 0; x < most.x.end; x += kPatchBins) add_patches(boxes, size, y, x, turn++);
    }
  };

  for (unsigned start = 0; job.has_boxes() && start < run.size; start += kThreads) {
    const int own = box_near<Real>(problem, run, tile, start + threadIdx.x);
    const int found = list_hits(own, hits, warp_counts);
    for (int first = 0; first < found; first += kBatchBoxes) {
      add_batch(hits + first, min(kBatchBoxes, found - first));
    }
  }

  if (!is_active) return;
  const TileSums<T> target(tiling, tile, job.part_place);
#pragma unroll
  for (int c = 0; c < kSide; ++c) {
    if (c < cells.x.size()) target.store(row, c, channel, sums[c]);
  }
}

template <class T, int N, int kGroups, int kBlocksPerProcessor>
void launch_adjoint(const TiledAdjointProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  const int64_t slabs = ceil_div(regions.channels / N, 32 * kGroups);
  enqueue_squares<Upright, T>(problem, stream, [&](const Tiling& tiling) {
    launch<align_adjoint<T, N, kGroups, kBlocksPerProcessor>>(
        {tiling.jobs() * slabs}, 32 * kSide * kGroups, stream, problem, tiling,
        static_cast<int>(slabs), static_cast<uint32_t>(regions.channels * sizeof(T)));
  });
}

}  // namespace

template <>
void solve(const TiledAdjointProblem& problem, Stream stream) {
  with_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    constexpr int N = kWide<RealOf<T>>;
    const bool wide = problem.regions.channels % N == 0 && arrays_are_aligned(problem);
    (wide ? launch_adjoint<T, N, 2, 1> : launch_adjoint<T, 1, 1, 4>)(problem, stream);
  });
}

}  // namespace roipool::cuda
