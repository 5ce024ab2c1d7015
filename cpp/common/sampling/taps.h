// Bins that are separable: the sum over all pairs of a y tap and an x tap.
#pragma once

#include "common/regions.h"

namespace roipool {

// A place on one axis of the map, as a cell and the fraction of the way to the next cell. Both may
// be SIMD vectors.
template <class Real, class Cell = int32_t>
struct Between {
  Cell cell;
  Real fraction;

  // Linear interpolation's weight for the cell itself (step 0) or for the next (step 1).
  ROIPOOL_INLINE Real weight(int step) const { return step == 0 ? 1 - fraction : fraction; }
};

// A cell's share in a bin along one axis.
template <class Weight>
struct Tap {
  int32_t cell;
  Weight weight;
};

template <class Real>
ROIPOOL_INLINE bool matters(Real weight) {
  return weight > 0;
}

// Turns samples, given in rising order, into taps. A sample has weight on its own cell and on the
// next, so two taps are open at a time.
template <class Weight, class Emit>
struct TapMerger {
  Range window;
  const Emit& emit;
  Tap<Weight> open{};
  Weight next_weight{};

  ROIPOOL_INLINE void add(int32_t cell, Weight own, Weight next) {
    for (int i = 0; i < 2 && open.cell < cell; ++i) close_one();
    open = {cell, open.weight + own};
    next_weight = next_weight + next;
  }

  ROIPOOL_INLINE void close_one() {
    if (matters(open.weight) && window.contains(open.cell)) emit(open);
    open = {open.cell + 1, next_weight};
    next_weight = {};
  }

  ROIPOOL_INLINE void finish() {
    for (int i = 0; i < 2; ++i) close_one();
  }
};

// An Axis has a `length`, the `cells` and `most_taps` of all its bins, and `for_taps` of one bin.
// Unless the box is live, its axes have no taps.
template <class Axis>
struct SeparableBox {
  BoxKind kind;
  int32_t level;
  int64_t image;  // counted through the whole batch
  Axis y, x;

  ROIPOOL_INLINE Window window(const Regions& regions) const {
    return {y.cells(regions.bins_y), x.cells(regions.bins_x)};
  }

  ROIPOOL_INLINE double reads(const Regions& regions, const Window& cells) const {
    return y.most_taps(regions.bins_y, cells.y) * x.most_taps(regions.bins_x, cells.x);
  }

  // Calls visit(y, x, y's weight, x's weight) for each cell of the window that is in a bin.
  template <class Visit>
  ROIPOOL_INLINE void for_pairs(int32_t bin_y, int32_t bin_x, const Window& cells,
                                const Visit& visit) const {
    y.for_taps(bin_y, cells.y, [&](auto down) {
      x.for_taps(bin_x, cells.x,
                 [&](auto across) { visit(down.cell, across.cell, down.weight, across.weight); });
    });
  }

  // Like `for_pairs`, but calls visit(y, x, weight) with the product of the two weights.
  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t bin_y, int32_t bin_x, const Window& cells,
                                const Visit& visit) const {
    for_pairs(bin_y, bin_x, cells, [&](int32_t row, int32_t column, auto down, auto across) {
      visit(row, column, down * across);
    });
  }
};

}  // namespace roipool
