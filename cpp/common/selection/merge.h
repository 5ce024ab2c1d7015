// Merging boxes: the rule of overlap, and the problem that the CPU kernel is given.
#pragma once

#include "common/selection/nms.h"

namespace roipool {

template <class Values>
struct NumberedBox : Box<Values> {
  Values row;  // the bits of an integer: a kept box's place in the result
};

// `OverlapRule`, which may divide by the smaller area in place of the union.
template <class Real>
struct MergeRule : OverlapRule<Real> {
  template <class Values>
  using Shape = NumberedBox<Values>;

  bool over_smaller;

  template <class Values>
  ROIPOOL_INLINE Values iou(const Box<Values>& a, const Box<Values>& b, Values shared) const {
    return over_smaller ? shared / lesser(a.area, b.area) : OverlapRule<Real>::iou(a, b, shared);
  }
};

struct MergeProblem : SuppressProblem {
  int32_t* owners;  // [batch, count]: the place in `kept` of the first that suppresses it, or -1
  bool over_smaller;
};

}  // namespace roipool
