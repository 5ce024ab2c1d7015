// The tiles that the backward passes share. A block owns a tile of cells and a slab (a range) of
// channels. It adds up the boxes of the tile's image in a fixed order and writes each cell once, so
// the gradient has the same bits every time.
//
// Boxes may crowd on a few tiles, whose blocks would then outlast all others. Such a tile is split
// into parts (tile_plan.cuh). Each part takes some of the tile's boxes, and writes its sums to a
// workspace. A last kernel adds up the parts, also in a fixed order. A job is a whole tile or a
// part.
#pragma once

#include "common/regions.h"
#include "common/workspaces.h"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/packet.cuh"

namespace roipool::cuda {

// The first index below `count` at which the condition holds, else `count`. Once the condition
// holds, it must hold at every later index.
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

struct Tile {
  int level;
  unsigned entry;
  int image, top, left;
};

// The gradient of one level, cut into tiles.
struct TiledMap {
  MapShape map;
  void* gradient;
  uint32_t first_tile, down, across;
};

// Part `index` of the `count` parts of a tile. A tile's parts lie side by side in the plan. A spare
// part, which no tile uses, has a count of 0.
struct alignas(16) Part {
  uint32_t tile, index, count;
};

// One block's work.
struct Job {
  Tile tile;
  Part part;
  // The part's place in the plan. It is negative if the block has the whole tile, and so writes the
  // gradient directly.
  int part_place;
  // The tile's estimated work, or kElsewhere for a split tile's own job and for a spare part's.
  unsigned long long work;

  static constexpr unsigned long long kElsewhere = ~0ULL;

  __device__ __forceinline__ bool is_idle() const { return work == kElsewhere; }
  __device__ __forceinline__ bool has_boxes() const { return work != 0; }
};

// The tiles of all levels are numbered together, the last level's first: coarse levels have few
// tiles, and many boxes on each. A grid has a job for each part, and then one for each tile.
struct Tiling {
  int32_t height, width;  // of a tile
  int32_t level_count;
  TiledMap levels[kMaxLevels];
  uint32_t tiles;
  int64_t channels;  // of the gradient

  // The plan of the split tiles. If `part_count` is 0, there is no plan.
  uint32_t part_count;  // spares included
  unsigned long long* tile_work;
  Part* parts;
  void* partial_sums;  // [part_count, height, width, channels]

  int64_t jobs() const { return int64_t{part_count} + tiles; }
  ROIPOOL_INLINE int64_t tile_size() const { return int64_t{height} * width * channels; }

  __device__ __forceinline__ Tile tile(uint32_t index) const {
    int level = 0;
    while (index < levels[level].first_tile) ++level;
    const TiledMap& own = levels[level];
    index -= own.first_tile;
    const unsigned row = index / own.across;
    const unsigned plane = row / own.down;
    const auto images = static_cast<unsigned>(own.map.images);
    const unsigned entry = images == 1 ? plane : plane / images;
    return {level, entry, static_cast<int>(plane - entry * images),
            static_cast<int>((row - plane * own.down) * height),
            static_cast<int>((index - row * own.across) * width)};
  }

  __device__ __forceinline__ Window cells(const Tile& tile) const {
    const MapShape& map = levels[tile.level].map;
    return {{tile.top, min(tile.top + height, map.height)},
            {tile.left, min(tile.left + width, map.width)}};
  }

  __device__ __forceinline__ Job job(uint32_t number) const {
    const bool is_part = number < part_count;
    Part part{number - part_count, 0, 1};
    unsigned long long work = 1;
    if (is_part) {
      part = parts[number];
      if (part.count == 0) work = Job::kElsewhere;
    } else if (part_count > 0) {
      work = tile_work[part.tile];
    }
    return {tile(part.tile), part, is_part ? static_cast<int>(number) : -1, work};
  }
};

// The boxes that a job visits: every `step`th box of its tile's image, from the `first`th on.
struct BoxRun {
  const int32_t* order;  // null if the boxes are visited by their index
  const int32_t* images;
  unsigned begin, size, step, rois;
  int image;

  __device__ __forceinline__ BoxRun(const TileWork& work, const Regions& regions,
                                    const int32_t* box_images, const Tile& tile, unsigned first,
                                    unsigned step)
      : order(work.images == 1 ? nullptr : work.order + tile.entry * regions.rois),
        images(box_images + tile.entry * regions.rois),
        begin(first),
        size(regions.rois),
        step(step),
        rois(regions.rois),
        image(tile.image) {
    if (order != nullptr) {
      const int32_t* const starts = work.starts + tile.entry * (work.images + 1) + image;
      begin += starts[0];
      size = greater(starts[1] - starts[0], 0);
    }
    if (step > 1) size = (size + step - 1 - first) / step;
  }

  // The index within its batch entry of the box at a place of the run, or -1. Check the box with
  // `has`: it may be of another image, if its image index is out of range or a saved function
  // passes a wrong order.
  __device__ __forceinline__ int at(unsigned place) const {
    if (place >= size) return -1;
    const unsigned box = order == nullptr ? begin + place * step : order[begin + place * step];
    return box < rois ? static_cast<int>(box) : -1;
  }

  __device__ __forceinline__ bool has(int box) const { return images[box] == image; }
};

// Where a block's sums go: to its tile of the gradient, or to its part's sums. Rows and columns
// count from the tile's corner.
template <class T>
class TileSums {
 public:
  using Real = RealOf<T>;

  __device__ __forceinline__ TileSums(const Tiling& tiling, const Tile& tile, int part_place)
      : channels_(tiling.channels) {
    const TiledMap& level = tiling.levels[tile.level];
    const int64_t image = tile.entry * level.map.images + tile.image;
    const int64_t corner = (image * level.map.height + tile.top) * level.map.width + tile.left;
    gradient_ = static_cast<T*>(level.gradient) + corner * channels_;
    part_sums_ = part_place < 0
                     ? nullptr
                     : static_cast<Real*>(tiling.partial_sums) + part_place * tiling.tile_size();
    row_cells_ = part_place < 0 ? level.map.width : tiling.width;
  }

  template <int N>
  __device__ __forceinline__ void store(int row, int column, int64_t channel,
                                        const Packet<Real, N>& sums) const {
    if (part_sums_ == nullptr) {
      sums.template as<T>().store(gradient_ + offset(row, column, channel));
    } else {
      sums.store(part_sums_ + offset(row, column, channel));
    }
  }

  // Stores one channel. This is not a streaming store, so the value stays in the cache, where other
  // blocks may fill in the rest of the cache line.
  __device__ __forceinline__ void store(int row, int column, int64_t channel, Real sum) const {
    if (part_sums_ == nullptr) {
      gradient_[offset(row, column, channel)] = cast<T>(sum);
    } else {
      part_sums_[offset(row, column, channel)] = sum;
    }
  }

 private:
  __device__ __forceinline__ int64_t offset(int row, int column, int64_t channel) const {
    return (row * row_cells_ + column) * channels_ + channel;
  }

  T* gradient_;
  Real* part_sums_;
  int64_t channels_;
  int row_cells_;
};

}  // namespace roipool::cuda
