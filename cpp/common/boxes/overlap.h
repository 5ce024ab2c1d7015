// How much two boxes overlap: what a rule of overlap must provide, and the rule for upright boxes.
#pragma once

#include "common/element.h"

namespace roipool {

// One box, or a SIMD vector of boxes.
template <class Values>
struct Box {
  Values x1, y1, x2, y2, area;
};

// A rule turns a row of `kNumbers` numbers into a `Shape`, whose fields are all of one type. The
// rule tests a pair of boxes in two steps: `most_shared` is a cheap upper bound on the area of
// their intersection, made from the first four fields, and `iou` takes that bound and computes the
// IoU. A box that fails `can_overlap` has no IoU above 0 with any box.
//
// Under the rule for upright boxes, a box that has no area, is inverted or holds a NaN never has an
// IoU above a threshold of 0 or more.
template <class Number>
struct OverlapRule {
  using Real = Number;
  template <class Values>
  using Shape = Box<Values>;
  static constexpr int kNumbers = 4;

  Real threshold;
  Real border;  // 1 if a box includes the pixel at (x2, y2), else 0

  ROIPOOL_INLINE Box<Real> box(const Real* row) const {
    return {row[0], row[1], row[2], row[3],
            (row[2] - row[0] + border) * (row[3] - row[1] + border)};
  }

  ROIPOOL_INLINE bool can_overlap(const Box<Real>& box) const {
    return box.x2 - box.x1 + border > 0 && box.area > 0 && is_finite(box.area);
  }

  template <class Values>
  ROIPOOL_INLINE Values most_shared(const Box<Values>& a, const Box<Values>& b) const {
    const Values width = lesser(a.x2, b.x2) - greater(a.x1, b.x1) + border;
    const Values height = lesser(a.y2, b.y2) - greater(a.y1, b.y1) + border;
    return greater(Values{}, width) * greater(Values{}, height);
  }

  template <class Values>
  ROIPOOL_INLINE Values iou(const Box<Values>& a, const Box<Values>& b, Values shared) const {
    return shared / (a.area + b.area - shared);
  }
};

template <class Rule>
using ShapeOf = typename Rule::template Shape<typename Rule::Real>;

template <class Rule>
constexpr int kFieldsOf = sizeof(ShapeOf<Rule>) / sizeof(typename Rule::Real);

// A shape as an array.
template <class Rule>
struct Fields {
  typename Rule::Real at[kFieldsOf<Rule>];
};

}  // namespace roipool
