// The pieces of work that planners hand to the SIMD kernels.
#pragma once

#include "common/regions.h"

namespace roipool::cpu {

// A rectangle of cells.
struct Window {
  Range y, x;

  ROIPOOL_INLINE bool empty() const { return y.empty() || x.empty(); }
  ROIPOOL_INLINE int64_t cells() const { return empty() ? 0 : int64_t{y.size()} * x.size(); }
};

// How a job reads its window. All three give the same bits.
enum class Access : std::uint8_t {
  kInPlace = 1,  // vectors of channels, straight from a channels-last map
  kPacked,       // from a compact channels-last copy in scratch
  kScalar,       // one channel at a time: the slow way that needs no scratch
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
};

// A block of channels and a run of one batch entry's cells, counted as the argmax counts them.
struct ScatterJob {
  int64_t entry;
  Range cells;
  int64_t first_channel;
  int32_t channels;
  bool bypass_cache;
};

// One row of bins of a box.
struct Strip {
  int64_t box;
  int32_t row;
  BoxKind kind;
  Range y;
  const Range* columns;
  // If not empty, the strip is pooled from the maxima of these columns over `y`. Unless it
  // restarts, it extends the maxima that the strip before it left.
  Range shared;
  bool restart;
  // Where the box's bins wait until its last strip, if they do.
  bool last;
  int32_t slot;
};

struct StripList {
  const Strip* strips;
  int64_t count;
  int32_t slots;
  // Tall strips skip over bands of `band_height` rows, whose maxima are kept in a ring of `bands`.
  int32_t band_height, bands;
};

// Boxes to align. Each has `bins_y` and then `bins_x` runs of taps, which begin at `starts`.
struct TapList {
  const int64_t* boxes;
  const BoxKind* kinds;
  int64_t count;
  const int64_t* starts;
  const void* taps;
};

constexpr int kKeptBlockSize = 16;

// Boxes that NMS has kept, a coordinate to an array.
template <class Real>
struct alignas(64) KeptBlock {
  Real x1[kKeptBlockSize], y1[kKeptBlockSize], x2[kKeptBlockSize], y2[kKeptBlockSize];
  Real area[kKeptBlockSize];
  IntegerLike<Real> group[kKeptBlockSize];
};

// Channels-first bins are transposed a whole box at a time, unless the box is huge.
ROIPOOL_INLINE bool moves_whole_boxes(const Regions& regions) {
  return !regions.channels_last && regions.bins() <= 4096;
}

}  // namespace roipool::cpu
