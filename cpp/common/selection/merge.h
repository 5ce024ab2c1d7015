// Merging boxes: the rules of overlap, and the problems that the CPU kernel is given.
#pragma once

#include "common/selection/nms.h"

namespace roipool {

template <class Values>
struct NumberedBox : Box<Values> {
  Values row;  // the bits of an integer: a kept box's place in the result
};

// Like `OverlapRule`, but with `over_smaller` it divides by the smaller area in place of the union.
template <class Real>
struct MergeRule : OverlapRule<Real> {
  template <class Values>
  using Shape = NumberedBox<Values>;

  bool over_smaller;

  ROIPOOL_INLINE NumberedBox<Real> box(const Real* row) const {
    return {OverlapRule<Real>::box(row), 0};
  }

  template <class Values>
  ROIPOOL_INLINE Values iou(const Box<Values>& a, const Box<Values>& b, Values shared) const {
    return over_smaller ? shared / lesser(a.area, b.area) : OverlapRule<Real>::iou(a, b, shared);
  }
};

template <class Values>
struct TiledBox : NumberedBox<Values> {
  Values left, top, right, bottom;  // the sides of the box's tile, which holds the whole box
};

// The IoU of two boxes, each cut to the other's tile. A row is a box and then its tile.
template <class Real>
struct TileRule : OverlapRule<Real> {
  template <class Values>
  using Shape = TiledBox<Values>;
  static constexpr int kNumbers = 8;

  ROIPOOL_INLINE TiledBox<Real> box(const Real* row) const {
    return {{OverlapRule<Real>::box(row), 0}, row[4], row[5], row[6], row[7]};
  }

  // What the boxes share lies in both tiles, so cutting them does not change `shared`.
  template <class Values>
  ROIPOOL_INLINE Values iou(const TiledBox<Values>& a, const TiledBox<Values>& b,
                            Values shared) const {
    return shared / (area_in_tile(a, b) + area_in_tile(b, a) - shared);
  }

  template <class Values>
  ROIPOOL_INLINE Values area_in_tile(const Box<Values>& box, const TiledBox<Values>& other) const {
    return this->most_shared(box,
                             Box<Values>{other.left, other.top, other.right, other.bottom, {}});
  }
};

struct OwnersProblem : SuppressProblem {
  // [batch, count]: for each box, the place in `kept` of the first kept box that suppresses it. A
  // kept box has its own place, and a box with no owner has -1.
  int32_t* owners;
};

struct MergeProblem : OwnersProblem {
  bool over_smaller;
};

struct MergeTilesProblem : OwnersProblem {};

}  // namespace roipool
