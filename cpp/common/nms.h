// Non-maximum suppression: the problems that kernels are given, and the overlap test.
#pragma once

#include "common/element.h"

namespace roipool {

// The best `size` of each entry's `count` scores that take part, as indices; then -1.
struct RankProblem {
  Element element;
  int64_t batch, count, size;
  const void* scores;
  const bool* takes_part;
  int32_t* order;
};

// One box, or a SIMD vector of boxes.
template <class Values>
struct Box {
  Values x1, y1, x2, y2, area;
};

template <class Real>
struct Candidate {
  Box<Real> box;
  int32_t group;
  int32_t index;  // negative for no candidate
};

// A box without area, inverted or with a NaN never exceeds a threshold of 0 or more.
template <class Real>
struct OverlapRule {
  Real threshold;
  Real border;  // 1 if a box includes the pixel at (x2, y2), else 0

  ROIPOOL_INLINE Box<Real> box(Real x1, Real y1, Real x2, Real y2) const {
    return {x1, y1, x2, y2, (x2 - x1 + border) * (y2 - y1 + border)};
  }

  template <class Values>
  ROIPOOL_INLINE Values intersection(const Box<Values>& a, const Box<Values>& b) const {
    const Values width = lesser(a.x2, b.x2) - greater(a.x1, b.x1) + border;
    const Values height = lesser(a.y2, b.y2) - greater(a.y1, b.y1) + border;
    return greater(Values{}, width) * greater(Values{}, height);
  }

  template <class Values>
  ROIPOOL_INLINE auto exceeded(const Box<Values>& a, const Box<Values>& b, Values shared) const {
    return shared / (a.area + b.area - shared) > threshold;
  }
};

template <class Real>
ROIPOOL_INLINE OverlapRule<Real> overlap_rule(double threshold, bool inclusive) {
  return {static_cast<Real>(threshold), static_cast<Real>(inclusive)};
}

// Visits each entry's boxes in the given order, and keeps up to `size`, as indices; then -1.
struct SuppressProblem {
  Element element;
  int64_t batch, count, candidates, size;
  const void* boxes;      // [batch, count, 4]
  const int32_t* groups;  // [batch, count]
  const int32_t* order;   // [batch, candidates]; indices out of range are passed over
  int32_t* kept;
  double threshold;
  bool inclusive;
  const void* thresholds;  // [batch], of the boxes' type, in place of `threshold`; or null

  template <class Real>
  ROIPOOL_INLINE OverlapRule<Real> rule(int64_t entry) const {
    if (thresholds == nullptr) return overlap_rule<Real>(threshold, inclusive);
    return {greater(static_cast<const Real*>(thresholds)[entry], Real{0}),
            static_cast<Real>(inclusive)};
  }

  template <class Real>
  ROIPOOL_INLINE Candidate<Real> candidate(OverlapRule<Real> rule, int64_t entry,
                                           int32_t index) const {
    if (index < 0 || index >= count) return {{}, 0, -1};
    const int64_t row = entry * count + index;
    const Real* const corners = static_cast<const Real*>(boxes) + 4 * row;
    return {rule.box(corners[0], corners[1], corners[2], corners[3]), groups[row], index};
  }
};

struct ChainedSuppressProblem : SuppressProblem {
  void* workspace;  // 16 bytes for each batch entry
};

}  // namespace roipool
