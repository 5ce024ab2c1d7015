// The forward and backward passes of any Sampling, channels last.
#pragma once

#include "cuda/tiles.cuh"

namespace roipool::cuda {

inline void require_channels_last(const Regions& regions) {
  if (!regions.channels_last) throw std::invalid_argument("channels must be last on CUDA");
}

// A packet of one bin of the result.
struct BinPlace {
  int64_t box, channel;
  int32_t bin, y, x;

  __device__ BinPlace(const Regions& regions, int64_t element)
      : box(element / regions.channels / regions.bins()),
        channel(element % regions.channels),
        bin(static_cast<int32_t>(element / regions.channels % regions.bins())),
        y(bin / regions.bins_x),
        x(bin % regions.bins_x) {}
};

// A thread takes one packet of one bin.
template <class Sampling, class T, int N>
struct SumBin : AlignProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    const BinPlace at(regions, index * N);
    const auto box = Sampling::template box<Real>(*this, at.box);
    const MapShape& map = levels[box.level].map;
    const int64_t cell_stride = regions.channels * regions.depth;
    const T* const origin = static_cast<const T*>(levels[box.level].data) +
                            box.image * map.cells() * cell_stride + at.channel * regions.depth +
                            (Sampling::kIsDeep ? at.bin : 0);
    auto sums = Packet<Real, N>::of(fill_value<Real>(box.kind));
    box.for_cells(at.y, at.x, map.whole(), [&](int32_t y, int32_t x, Real weight) {
      sums.add(weight,
               Packet<T, N>::widen(Packet<T, N>::load(origin + (y * map.width + x) * cell_stride)));
    });
    sums.template as<T>().store(static_cast<T*>(pooled) + index * N);
  }
};

template <class Sampling>
void enqueue_sums(const SampleProblem<Sampling>& problem, Stream stream) {
  const Regions& regions = problem.regions;
  require_channels_last(regions);
  with_element(regions.element, [&](auto type) {
    using T = decltype(type);
    constexpr int N = Sampling::kIsDeep ? 1 : kWide<T>;
    if (regions.channels % N == 0 && arrays_are_aligned(problem)) {
      launch_over(regions.size() / N, stream, SumBin<Sampling, T, N>{problem});
    } else {
      launch_over(regions.size(), stream, SumBin<Sampling, T, 1>{problem});
    }
  });
}

constexpr int kSpreadThreads = 128;
constexpr int kSpreadHeight = 4;
constexpr int kSpreadWidth = 8;
using SpreadTile = Tile<kSpreadHeight, kSpreadWidth>;

// A thread owns one channel of the features in its block's tile, in shared memory.
template <class Sampling, class T>
__global__ void __launch_bounds__(kSpreadThreads)
    spread(const __grid_constant__ TiledAdjointProblem problem, int slabs) {
  using Real = RealOf<T>;
  __shared__ Real sums[kSpreadHeight * kSpreadWidth][kSpreadThreads];
  __shared__ int boxes[kSpreadThreads], bins[kSpreadThreads], warp_counts[kSpreadThreads / 32];

  const Regions& regions = problem.regions;
  unsigned tile_index = blockIdx.x / slabs;
  const int level_index = SpreadTile::take_level(problem, tile_index);
  const AlignLevel& level = problem.levels[level_index];
  const SpreadTile tile = SpreadTile::at(level.map, tile_index);
  const Window cells{{tile.top, min(tile.top + kSpreadHeight, level.map.height)},
                     {tile.left, min(tile.left + kSpreadWidth, level.map.width)}};
  const int64_t first_box = tile.entry * regions.rois;
  const int64_t channels = regions.channels * regions.depth;
  const int64_t channel = int64_t{blockIdx.x % slabs} * kSpreadThreads + threadIdx.x;
  const auto sum_at = [&](int32_t y, int32_t x) -> Real& {
    return sums[(y - tile.top) * kSpreadWidth + (x - tile.left)][threadIdx.x];
  };
  for (auto& cell : sums) cell[threadIdx.x] = 0;

  const auto add_box = [&](int64_t index) {
    const auto box = Sampling::template box<Real>(problem, index);
    const auto add_bin = [&](int bin) {
      if (channel >= channels) return;
      const int64_t element = (index * regions.bins() + bin) * regions.channels +
                              (Sampling::kIsDeep ? channel / regions.depth : channel);
      const Real value = cast<Real>(static_cast<const T*>(problem.pooled)[element]);
      box.for_cells(bin / regions.bins_x, bin % regions.bins_x, cells,
                    [&](int32_t y, int32_t x, Real weight) {
                      sum_at(y, x) = fma(weight, value, sum_at(y, x));
                    });
    };
    if constexpr (Sampling::kIsDeep) {
      add_bin(static_cast<int>(channel % regions.depth));
    } else {
      for (int first = 0; first < regions.bins(); first += kSpreadThreads) {
        const int own = first + static_cast<int>(threadIdx.x);
        const bool hit = own < regions.bins() &&
                         overlap(box.window(own / regions.bins_x, own % regions.bins_x), cells);
        const int found = list_hits(hit ? own : -1, bins, warp_counts);
        for (int i = 0; i < found; ++i) add_bin(bins[i]);
      }
    }
  };

  const BoxRun run(problem.work, regions, problem.image, tile.entry, tile.image);
  for (unsigned start = run.begin; start < run.end; start += kSpreadThreads) {
    const int own = run.at(start + threadIdx.x);
    const bool hit =
        own >= 0 && problem.level[first_box + own] == level_index &&
        overlap(Sampling::template box<Real>(problem, first_box + own).window(regions), cells);
    const int found = list_hits(hit ? own : -1, boxes, warp_counts);
    for (int i = 0; i < found; ++i) add_box(first_box + boxes[i]);
  }

  if (channel >= channels) return;
  const Sums<T> target(problem.work, regions.with_feature_channels(), level.map, level.data,
                       problem.cells_before(level_index));
  for (int32_t y = cells.y.begin; y < cells.y.end; ++y) {
    for (int32_t x = cells.x.begin; x < cells.x.end; ++x) {
      const int64_t cell = (int64_t{tile.image} * level.map.height + y) * level.map.width + x;
      target.store(tile.entry, cell * channels + channel, Packet<Real, 1>{{sum_at(y, x)}});
    }
  }
}

template <class Sampling>
void enqueue_spread(const SpreadProblem<Sampling>& problem, Stream stream) {
  const Regions& regions = problem.regions;
  const int64_t slabs = ceil_div(regions.channels * regions.depth, kSpreadThreads);
  find_starts(problem.work, regions, problem.image, stream);
  with_element(regions.element, [&](auto type) {
    launch(spread<Sampling, decltype(type)>,
           {SpreadTile::count(problem) * slabs, problem.work.parts}, kSpreadThreads, stream,
           TiledAdjointProblem{problem}, static_cast<int>(slabs));
    add_up_parts<decltype(type)>(problem, stream);
  });
}

}  // namespace roipool::cuda
