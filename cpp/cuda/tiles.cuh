// What the backward passes share. A block owns a tile of cells and a slab of channels, adds up its
// image's boxes in a fixed order and writes each cell once, so the bits are the same on every run.
//
// The grid is (tiles * slabs, parts). With several parts, each takes a share of the boxes, and a
// second kernel adds up their sums, again in order.
#pragma once

#include "common/align.h"
#include "cuda/launch.cuh"
#include "cuda/packet.cuh"

namespace roipool::cuda {

// The first index below `count` at which a rising condition holds, else `count`.
template <class Condition>
__device__ __forceinline__ int first_where(int count, const Condition& holds) {
  int low = 0;
  for (int high = count; low < high;) {
    const int middle = low + (high - low) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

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

template <int kHeight, int kWidth>
struct Tile {
  unsigned entry;
  int image, top, left;

  ROIPOOL_INLINE static int64_t count(const Regions& regions, const MapShape& map) {
    return regions.batch * map.images * ceil_div(map.height, kHeight) * ceil_div(map.width, kWidth);
  }

  static int64_t count(const AlignProblem& problem) {
    int64_t tiles = 0;
    for (int i = 0; i < problem.level_count; ++i)
      tiles += count(problem.regions, problem.levels[i].map);
    return tiles;
  }

  // Returns a tile's level, and leaves its index within that. All levels are in one grid, the last
  // first: coarse levels have few tiles, and many boxes on each.
  __device__ __forceinline__ static int take_level(const AlignProblem& problem, unsigned& index) {
    int level = problem.level_count - 1;
    while (index >= count(problem.regions, problem.levels[level].map)) {
      index -= count(problem.regions, problem.levels[level--].map);
    }
    return level;
  }

  __device__ __forceinline__ static Tile at(const MapShape& map, unsigned index) {
    const unsigned across = (map.width + kWidth - 1) / kWidth;
    const unsigned down = (map.height + kHeight - 1) / kHeight;
    const unsigned plane = index / across / down;
    const auto images = static_cast<unsigned>(map.images);
    return {plane / images, static_cast<int>(plane % images),
            static_cast<int>(index / across % down * kHeight),
            static_cast<int>(index % across * kWidth)};
  }
};

// The boxes that a block looks at: its part of those of its image.
struct BoxRun {
  const int32_t* order;  // null for the boxes' own order
  const int32_t* images;
  unsigned begin, end, rois;
  int image;

  __device__ __forceinline__ BoxRun(const TileWork& work, const Regions& regions,
                                    const int32_t* box_images, unsigned entry, int own_image)
      : order(work.images == 1 ? nullptr : work.order + entry * regions.rois),
        images(box_images + entry * regions.rois),
        begin(0),
        end(regions.rois),
        rois(regions.rois),
        image(own_image) {
    if (order != nullptr) {
      const int32_t* const starts = work.starts + entry * (work.images + 1) + image;
      begin = starts[0];
      end = greater(starts[0], starts[1]);
    }
    const unsigned share = (end - begin + gridDim.y - 1) / gridDim.y;
    begin += blockIdx.y * share;
    end = min(end, begin + share);
  }

  // The box at a place of the run, counted within its batch entry, or -1.
  __device__ __forceinline__ int at(unsigned place) const {
    if (place >= end) return -1;
    const unsigned box = order == nullptr ? place : order[place];
    return box < rois && images[box] == image ? static_cast<int>(box) : -1;
  }
};

struct FindStarts {
  TileWork work;
  const int32_t* images;
  int32_t rois;

  __device__ void operator()(int64_t index) const {
    const int64_t first_box = index / (work.images + 1) * rois;
    const int64_t image = index % (work.images + 1);
    work.starts[index] = first_where(rois, [&](int place) {
      return images[first_box + clip(work.order[first_box + place], 0, rois - 1)] >= image;
    });
  }
};

inline void find_starts(const TileWork& work, const Regions& regions, const int32_t* images,
                        Stream stream) {
  if (work.images == 1) return;
  launch_over(regions.batch * (work.images + 1), stream,
              FindStarts{work, images, static_cast<int32_t>(regions.rois)});
}

// Where the sums for one map go: to its gradient, or with several parts to the workspace.
template <class T>
struct Sums {
  T* gradient;
  RealOf<T>* partial;
  int64_t parts, entry_size, part_size;

  // `cells_before` counts one batch entry's cells of the maps that precede it in the workspace.
  ROIPOOL_INLINE Sums(const TileWork& work, const Regions& regions, const MapShape& map, void* data,
                      int64_t cells_before)
      : gradient(static_cast<T*>(data)),
        partial(work.parts == 1
                    ? nullptr
                    : static_cast<RealOf<T>*>(work.partial) + cells_before * regions.channels),
        parts(work.parts),
        entry_size(map.images * map.cells() * regions.channels),
        part_size(work.cells * regions.channels) {}

  template <int N>
  __device__ __forceinline__ void store(unsigned entry, int64_t offset,
                                        const Packet<RealOf<T>, N>& sums) const {
    if (partial == nullptr) {
      sums.template as<T>().store(gradient + entry * entry_size + offset);
    } else {
      sums.store(partial + (entry * parts + blockIdx.y) * part_size + offset);
    }
  }

  __device__ void operator()(int64_t index) const {
    const RealOf<T>* const first =
        partial + index / entry_size * parts * part_size + index % entry_size;
    RealOf<T> total = 0;
#pragma unroll 4
    for (int part = 0; part < parts; ++part) total += first[part * part_size];
    gradient[index] = cast<T>(total);
  }

  void add_up_parts(const Regions& regions, Stream stream) const {
    if (parts > 1) launch_over(regions.batch * entry_size, stream, *this);
  }
};

template <class T>
void add_up_parts(const TiledAdjointProblem& problem, Stream stream) {
  const Regions regions = problem.regions.with_feature_channels();
  for (int i = 0; i < problem.level_count; ++i) {
    const AlignLevel& level = problem.levels[i];
    Sums<T>(problem.work, regions, level.map, level.data, problem.cells_before(i))
        .add_up_parts(regions, stream);
  }
}

}  // namespace roipool::cuda
