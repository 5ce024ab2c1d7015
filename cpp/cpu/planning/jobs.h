// The pieces of work that planners hand to the SIMD kernels.
#pragma once

#include "common/regions.h"

namespace roipool::cpu {

// How a job reads its window. All three ways give the same bits.
enum class Access : std::uint8_t {
  kInPlace = 1,  // vectors of channels, straight from a channels-last map
  kPacked,       // from a compact channels-last copy in scratch
  kScalar,       // one channel at a time: the slow way that needs no scratch
};

// What one box reads. A box that reads nothing has an empty window.
struct Footprint {
  int32_t level;
  int64_t image;  // counted through the whole batch
  Window window;
  double reads;  // how many cells the box reads, counting repeats
};

// Some boxes of one image and a block of channels. The boxes touch no cell outside the window.
struct Job {
  int32_t level;
  int64_t image;  // counted through the whole batch
  Window window;
  Access access;
  const int64_t* boxes;
  int64_t box_count;
  int64_t first_channel;
  int32_t channels;
  bool bypass_cache;
  // If not 0, a packed tile holds only this many rows of the window, and rolls down it. The boxes
  // are in the order of their top rows, and no box is taller than the tile.
  int32_t rolling_rows = 0;
  const Footprint* footprints = nullptr;  // by box number
};

// Channels-first bins are transposed a whole box at a time, unless the box is huge.
ROIPOOL_INLINE bool moves_whole_boxes(const Regions& regions) {
  return !regions.channels_last && regions.bins() <= 4096;
}

}  // namespace roipool::cpu
