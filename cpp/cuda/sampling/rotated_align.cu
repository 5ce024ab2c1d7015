// RoI Align of rotated boxes, channels last.
//
// A block takes a run of one box's bins. For each bin, one thread lists the bin's taps: its cells
// and their weights. Then all threads read those cells, with their lanes across the channels.
#include "common/sampling/rotated_align.h"
#include "cuda/sampling/listed_adjoint.cuh"
#include "cuda/sampling/packets.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 224;  // 7 warps, for 49 bins
constexpr int kBlocksPerProcessor = 4;
constexpr int kRunBins = 64;
constexpr int kCachedTaps = 48;
constexpr int kLoadsInFlight = 8;

// The taps of a run of bins. The odd row length spreads the bins over the banks of shared memory.
template <class Real>
struct RunTaps {
  Tap<Real> taps[kRunBins][kCachedTaps * sizeof(float) / sizeof(Real) + 1];
  int64_t next_sample[kRunBins];  // the first sample whose taps found no room, or -1
  int counts[kRunBins];

  // Thread i lists the taps of the run's bin i.
  __device__ __forceinline__ void fill(const TurnedBins<Real>& box, int bin_y, int bin_x,
                                       const MapShape& map) {
    constexpr int kRoom = sizeof(taps[0]) / sizeof(Tap<Real>);
    int count = 0;
    next_sample[threadIdx.x] = box.for_cells_from(
        0, bin_y, bin_x, map.whole(),
        [&](int32_t y, int32_t x, Real weight) {
          taps[threadIdx.x][count++] = {y * map.width + x, weight};
        },
        [&] { return count + 4 > kRoom; });
    counts[threadIdx.x] = count;
  }

  template <class S, int N>
  __device__ __forceinline__ void add(int bin, const S* origin, uint32_t cell_bytes,
                                      Packet<Real, N>& sums) const {
    const int count = counts[bin];
#pragma unroll 1
    for (int first = 0; first < count; first += kLoadsInFlight) {
      Real weights[kLoadsInFlight];
      typename Packet<S, N>::Words values[kLoadsInFlight];
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        const Tap<Real> tap = taps[bin][min(first + k, count - 1)];
        weights[k] = tap.weight;
        values[k] = Packet<S, N>::load(advance(origin, tap.cell, cell_bytes));
      }
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (first + k < count) sums.add(weights[k], Packet<S, N>::widen(values[k]));
      }
    }
  }
};

// Adds a bin's samples from `first` on, whose taps did not fit in shared memory.
template <class S, class Real, int N>
ROIPOOL_COLD Packet<Real, N> add_uncached(const TurnedBins<Real>& box, const MapShape& map,
                                          int bin_y, int bin_x, int64_t first, const S* origin,
                                          uint32_t cell_bytes, Packet<Real, N> sums) {
  using Source = Packet<S, N>;
  box.for_cells_from(
      first, bin_y, bin_x, map.whole(),
      [&](int32_t y, int32_t x, Real weight) {
        sums.add(weight,
                 Source::widen(Source::load(advance(origin, y * map.width + x, cell_bytes))));
      },
      [] { return false; });
  return sums;
}

// The grid is (boxes * runs, blocks that share the slabs). The map is of type S.
template <class T, class S, int N>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    rotated_align(const __grid_constant__ AlignProblem problem, unsigned runs, int lane_bits) {
  using Real = RealOf<T>;
  __shared__ RunTaps<Real> run;
  __shared__ TurnedBins<Real> box;

  const Regions& regions = problem.regions;
  const unsigned index = blockIdx.x / runs;
  const auto first_bin = static_cast<int>(blockIdx.x % runs * kRunBins);
  const int count = min(kRunBins, regions.bins_y * regions.bins_x - first_bin);
  if (const auto own = static_cast<int>(threadIdx.x); own < count) {
    const TurnedBins<Real> turned = Rotated::box<Real>(problem, index);
    run.fill(turned, (first_bin + own) / regions.bins_x, (first_bin + own) % regions.bins_x,
             problem.levels[turned.level].map);
    if (own == 0) box = turned;
  }
  __syncthreads();

  const AlignLevel& level = problem.levels[box.level];
  const auto channels = static_cast<uint32_t>(regions.channels);
  const uint32_t cell_bytes = channels * sizeof(S);
  const S* const image =
      static_cast<const S*>(level.data) + box.image * level.map.cells() * channels;
  T* const pooled =
      static_cast<T*>(problem.pooled) + (index * regions.bins() + first_bin) * channels;
  for (uint32_t channel = ((blockIdx.y << lane_bits) + (threadIdx.x & ((1 << lane_bits) - 1))) * N;
       channel < channels; channel += (gridDim.y << lane_bits) * N) {
#pragma unroll 1
    for (auto bin = static_cast<int>(threadIdx.x >> lane_bits); bin < count;
         bin += kThreads >> lane_bits) {
      auto sums = Packet<Real, N>::of(fill_value<Real>(box.kind));
      run.add(bin, image + channel, cell_bytes, sums);
      if (run.next_sample[bin] >= 0) {
        sums = add_uncached(box, level.map, (first_bin + bin) / regions.bins_x,
                            (first_bin + bin) % regions.bins_x, run.next_sample[bin],
                            image + channel, cell_bytes, sums);
      }
      sums.template as<T>().store(pooled + int64_t{bin} * channels + channel);
    }
  }
}

}  // namespace

template <>
void solve(const SampleProblem<Rotated>& problem, Stream stream) {
  const Regions& regions = problem.regions;
  require_channels_last(regions);
  with_packets(problem, [&](auto type, auto source, auto lanes) {
    constexpr int N = decltype(lanes)::value;
    const int bits = lane_bits(regions.channels / N);
    const int64_t runs = ceil_div(regions.bins(), kRunBins);
    // A block takes two slabs, so that its list of taps serves both.
    const int64_t sharers = lesser(ceil_div(regions.channels / N, 2 << bits), Grid::kMostY);
    launch<rotated_align<decltype(type), decltype(source), N>>(
        {regions.boxes() * runs, sharers}, kThreads, stream, AlignProblem{problem},
        static_cast<unsigned>(runs), bits);
  });
}

template <>
void solve(const SampleAdjointProblem<Rotated>& problem, Stream stream) {
  listed::enqueue_adjoint(problem, stream);
}

}  // namespace roipool::cuda
