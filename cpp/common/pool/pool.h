// RoI max pooling: the problems that kernels are given, and the bin geometry.
#pragma once

#include <cmath>

#include "common/regions.h"

namespace roipool {

// An argmax is the number of the cell that holds a bin's maximum. A wide argmax has 32 bits,
// numbers the cells through all images of its batch entry, and is -1 for an empty bin. A narrow
// argmax has 16 bits, numbers only the cells of its box's image, and is 65,535 for an empty bin.
constexpr int64_t kMaxNarrowCells = 65534;

struct PoolProblem {
  Regions regions;
  MapShape map;
  const void* features;
  const void* boxes;     // [batch, rois, 4] of the geometry type
  const int32_t* image;  // [batch, rois]; out of range for padding
  void* pooled;
  int32_t* argmax;  // null when no wide argmax is wanted
  double scale;
  bool inclusive;
  uint16_t* narrow_argmax = nullptr;  // in place of `argmax`

  ROIPOOL_INLINE bool has_argmax() const { return argmax != nullptr || narrow_argmax != nullptr; }

  // The argmax of an image's first cell.
  ROIPOOL_INLINE int32_t first_position(int64_t image_in_entry) const {
    return narrow_argmax != nullptr ? 0 : static_cast<int32_t>(image_in_entry * map.cells());
  }
};

// pooled = features at argmax; 0 where the argmax is out of range.
struct GatherProblem {
  Regions regions;
  MapShape map;
  const void* features;
  const int32_t* argmax;
  void* pooled;
};

// The transpose of the gather: adds each element of `pooled` to `gradient` at its argmax.
struct PoolAdjointProblem {
  Regions regions;
  MapShape map;
  const void* pooled;
  const int32_t* argmax;
  void* gradient;
  const uint16_t* narrow_argmax = nullptr;  // in place of `argmax`
  const int32_t* image = nullptr;           // each box's image, for a narrow argmax
};

// Like PoolAdjointProblem, but also has the boxes, and each argmax must lie within its own bin.
// Here `pooled` and `argmax` are inputs.
struct TiledPoolAdjointProblem : PoolProblem {
  void* gradient;
  TileWork work;
};

// The offset in the features of one channel of the cell that `argmax` names, or -1 if `argmax` is
// out of range.
ROIPOOL_INLINE int64_t argmax_offset(const Regions& regions, const MapShape& map, int64_t entry,
                                     int64_t channel, int32_t argmax) {
  const int64_t cells = map.cells();
  if (argmax < 0 || argmax >= map.images * cells) return -1;
  const int32_t image = regions.channels_last ? 0 : argmax / static_cast<int32_t>(cells);
  return regions.offset(entry * map.images + image, cells, channel) +
         (argmax - image * cells) * regions.strides(cells).cell;
}

// Whether a later cell replaces the maximum so far. In a tie the earlier cell stays. A NaN replaces
// any number, and the first NaN is never replaced.
template <class Values>
ROIPOOL_INLINE auto replaces(Values candidate, Values best) {
  return ((candidate <= best) == 0) & (best == best);
}

template <class Real>
struct PoolAxis {
  Real start, step;
  int32_t length;

  ROIPOOL_INLINE static PoolAxis between(Real low, Real high, int32_t bins, int32_t length,
                                         bool inclusive) {
    const Real limit = kMaxMapSide;
    const Real first = clip(std::round(low), -limit, limit);
    const Real last = clip(std::round(high), -limit, limit);
    const Real extent = inclusive ? greater(last - first + 1, Real{1}) : last - first;
    return {first, extent / static_cast<Real>(bins), length};
  }

  // The cells under bins [begin, end).
  ROIPOOL_INLINE Range cells(int32_t begin, int32_t end) const {
    return {on_map(std::floor(static_cast<Real>(begin) * step)),
            on_map(std::ceil(static_cast<Real>(end) * step))};
  }

  ROIPOOL_INLINE Range bin(int32_t index) const { return cells(index, index + 1); }

  ROIPOOL_INLINE int32_t on_map(Real offset) const {
    return static_cast<int32_t>(clip(start + offset, Real{0}, static_cast<Real>(length)));
  }
};

// Unless the box is live, every bin of `y` and `x` is empty.
template <class Real>
struct PoolBox {
  BoxKind kind;
  int32_t image;
  PoolAxis<Real> y, x;
};

template <class Real>
ROIPOOL_INLINE PoolBox<Real> pool_box(const PoolProblem& problem, int64_t box) {
  const int32_t image = problem.image[box];
  if (!problem.map.has_image(image)) return {BoxKind::kBlank, 0, {}, {}};
  Real corner[4];
  for (int i = 0; i < 4; ++i) {
    corner[i] =
        static_cast<const Real*>(problem.boxes)[4 * box + i] * static_cast<Real>(problem.scale);
    if (!is_finite(corner[i])) return {BoxKind::kNotFinite, 0, {}, {}};
  }
  const auto y = PoolAxis<Real>::between(corner[1], corner[3], problem.regions.bins_y,
                                         problem.map.height, problem.inclusive);
  const auto x = PoolAxis<Real>::between(corner[0], corner[2], problem.regions.bins_x,
                                         problem.map.width, problem.inclusive);
  if (y.step <= 0 || x.step <= 0) return {BoxKind::kBlank, 0, {}, {}};
  return {BoxKind::kLive, image, y, x};
}

}  // namespace roipool
