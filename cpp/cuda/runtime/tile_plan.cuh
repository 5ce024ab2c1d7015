// Splits the crowded tiles of a backward pass into parts, and adds the parts up afterwards.
//
// First each box adds its estimated work to the tiles under it. The work of one part is a batch
// entry's total work, divided by the most parts that the entry may have. A tile gets as many parts
// as it has work for. So the parts never run out, and no job has much more than twice a part's
// work. The estimates are integers, whose sum does not depend on the order of the atomics: the same
// boxes are always split the same way. Only the place of a tile's parts in the workspace may vary,
// and that changes no bit of the gradient.
//
// The workspace, for a tile T that is split in three and a tile U in two:
//
//   entries       | entry 0 | entry 1 | ...                  total work, and parts in use
//   parts         | T 0/3 | T 1/3 | T 2/3 | U 0/2 | U 1/2 | spare | ...
//   tile_work     | a word for each tile |                   kElsewhere for T and U
//   partial_sums  | a tile of sums for each place of `parts` |
#pragma once

#include "cuda/runtime/tiles.cuh"

namespace roipool::cuda {

// Work is counted in bins. Beside its bins, each box costs a tile this much work for the visit.
constexpr int kWorkOfABox = 16;
constexpr int kLeastWorkOfAPart = 128;

// The level and the cells that a box covers.
struct BoxCells {
  int32_t level;
  Window window;  // empty for a box that adds nothing
};

struct alignas(16) EntryPlan {
  unsigned long long work;
  uint32_t used_parts;
};

static_assert(sizeof(EntryPlan) <= kEntryPlanBytes && sizeof(Part) == kPartBytes);

// Adds each box's estimated work to the tiles under it, and to its batch entry's total. A warp
// takes one box. `Pass::cells<Real>(problem, box)` gives the box's BoxCells.
template <class Pass, class Real, class Problem>
struct WeighTiles {
  Problem problem;
  Tiling tiling;
  EntryPlan* entries;

  __device__ void operator()(int64_t thread) const {
    const int64_t box = thread / 32;
    const auto [level_index, window] = Pass::template cells<Real>(problem, box);
    if (window.empty()) return;
    const TiledMap& level = tiling.levels[level_index];
    const uint32_t top = window.y.begin / tiling.height;
    const uint32_t left = window.x.begin / tiling.width;
    const uint32_t across = (window.x.end - 1) / tiling.width - left + 1;
    const uint32_t count = ((window.y.end - 1) / tiling.height - top + 1) * across;
    const unsigned long long work =
        kWorkOfABox + static_cast<uint32_t>(problem.regions.bins()) / count;
    const int64_t entry = box / problem.regions.rois;
    const int64_t image = entry * level.map.images + problem.image[box];
    unsigned long long* const corner =
        tiling.tile_work + level.first_tile + (image * level.down + top) * level.across + left;
    for (uint32_t i = thread % 32; i < count; i += 32) {
      atomicAdd(corner + i / across * level.across + i % across, work);
    }
    if (thread % 32 == 0) atomicAdd(&entries[entry].work, work * count);
  }
};

// Splits each tile that has work for at least two parts. A thread takes one tile.
struct SplitTiles {
  Tiling tiling;
  EntryPlan* entries;
  uint32_t entry_parts;
  unsigned long long least_work;

  __device__ void operator()(int64_t index) const {
    const unsigned long long work = tiling.tile_work[index];
    if (work < 2 * least_work) return;
    const unsigned entry = tiling.tile(index).entry;
    const unsigned long long of_a_part = greater(least_work, entries[entry].work / entry_parts + 1);
    const auto count = static_cast<uint32_t>(work / of_a_part);
    if (count < 2) return;
    Part* const parts =
        tiling.parts + entry * entry_parts + atomicAdd(&entries[entry].used_parts, count);
    for (uint32_t i = 0; i < count; ++i) parts[i] = {static_cast<uint32_t>(index), i, count};
    tiling.tile_work[index] = Job::kElsewhere;
  }
};

// A thread finds where one image's boxes begin in `work.order`, which lists the boxes by image.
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

constexpr int kAddingThreads = 512;

// Adds up the partial sums of each split tile, and writes the gradient. The elements of a tile with
// n parts are cut into n runs. The blocks of part i add up run i, over all n parts.
template <class T>
__global__ void __launch_bounds__(kAddingThreads)
    add_up_parts(const __grid_constant__ Tiling tiling) {
  using Real = RealOf<T>;
  const Part part = tiling.parts[blockIdx.x];
  if (part.count == 0) return;
  const Tile tile = tiling.tile(part.tile);
  const Window cells = tiling.cells(tile);
  const TileSums<T> target(tiling, tile, -1);
  const auto size = static_cast<uint32_t>(tiling.tile_size());
  const auto channels = static_cast<uint32_t>(tiling.channels);
  const Real* const first_sums =
      static_cast<const Real*>(tiling.partial_sums) + int64_t{blockIdx.x - part.index} * size;
  const uint32_t run = (size + part.count - 1) / part.count;
  for (uint32_t i = part.index * run + blockIdx.y * kAddingThreads + threadIdx.x;
       i < min((part.index + 1) * run, size); i += gridDim.y * kAddingThreads) {
    const auto row = static_cast<int>(i / channels / tiling.width);
    const auto column = static_cast<int>(i / channels % tiling.width);
    if (row >= cells.y.size() || column >= cells.x.size()) continue;
    Real total = 0;
#pragma unroll 8
    for (int64_t k = 0; k < part.count; ++k) total += __ldg(first_sums + k * size + i);
    target.store(row, column, i % channels, total);
  }
}

// Numbers the tiles of the maps in `tiling.levels`.
inline void number_tiles(Tiling& tiling, int64_t batch) {
  int64_t tiles = 0;
  for (int i = tiling.level_count - 1; i >= 0; --i) {
    TiledMap& level = tiling.levels[i];
    level.first_tile = tiles;
    level.down = ceil_div(level.map.height, tiling.height);
    level.across = ceil_div(level.map.width, tiling.width);
    tiles += batch * level.map.images * level.down * level.across;
  }
  require_fits({tiles});
  tiling.tiles = tiles;
}

// Lays out the zeroed plan in the workspace, with as many parts as fit, up to about kMostParts.
// Returns null if no plan can be made, and then no tile is split.
template <class Real>
EntryPlan* lay_out_plan(Tiling& tiling, int64_t batch, Bytes workspace, Stream stream) {
  const int64_t records =
      batch * int64_t{sizeof(EntryPlan)} + kTileWorkBytes * round_up(tiling.tiles, 2);
  const int64_t part_bytes = sizeof(Part) + tiling.tile_size() * sizeof(Real);
  const int64_t entry_parts =
      lesser((batch * workspace.size - records) / part_bytes / batch, ceil_div(kMostParts, batch));
  if (entry_parts < 2 || tiling.tile_size() > 1 << 30 || !is_aligned(workspace.data))
    return nullptr;
  auto* const entries = static_cast<EntryPlan*>(workspace.data);
  tiling.part_count = batch * entry_parts;
  tiling.parts = reinterpret_cast<Part*>(entries + batch);
  tiling.tile_work = reinterpret_cast<unsigned long long*>(tiling.parts + tiling.part_count);
  tiling.partial_sums = tiling.tile_work + round_up(tiling.tiles, 2);
  clear(entries, records + tiling.part_count * int64_t{sizeof(Part)}, stream);
  return entries;
}

// Enqueues a whole backward pass. The caller sets the tile's size and the maps in `tiling`.
// `add_boxes(tiling)` launches the kernel that adds the boxes to the tiles.
template <class Pass, class T, class Problem, class AddBoxes>
void enqueue_tiled(const Problem& problem, Tiling tiling, Stream stream,
                   const AddBoxes& add_boxes) {
  using Real = RealOf<T>;
  const Regions& regions = problem.regions;
  const TileWork& work = problem.work;
  tiling.channels = regions.channels * regions.depth;
  number_tiles(tiling, regions.batch);
  if (tiling.tiles == 0 || tiling.channels == 0) return;
  if (work.images > 1) {
    launch_over(regions.batch * (work.images + 1), stream,
                FindStarts{work, problem.image, static_cast<int32_t>(regions.rois)});
  }
  if (EntryPlan* const entries = lay_out_plan<Real>(tiling, regions.batch, work.plan, stream)) {
    launch_over(32 * regions.boxes(), stream,
                WeighTiles<Pass, Real, Problem>{problem, tiling, entries});
    // Where each bin has channels of its own, each bin has blocks of its own too. A job's work is
    // then spread over `depth` times as many blocks, so the least work of a part grows by `depth`.
    launch_over(
        tiling.tiles, stream,
        SplitTiles{tiling, entries, static_cast<uint32_t>(tiling.part_count / regions.batch),
                   static_cast<unsigned long long>(kLeastWorkOfAPart * regions.depth)});
  }
  add_boxes(tiling);
  const int64_t blocks = lesser<int64_t>(ceil_div(tiling.tile_size(), 16 * kAddingThreads), 64);
  launch<add_up_parts<T>>({tiling.part_count, blocks}, kAddingThreads, stream, tiling);
}

}  // namespace roipool::cuda
