// Non-maximum suppression: the problems that kernels are given, and the overlap test.
#pragma once

#include "common/element.h"

namespace roipool {

// One box, or a SIMD vector of boxes.
template <class Values>
struct Box {
  Values x1, y1, x2, y2, area;
};

// A rule turns a row of `kNumbers` into a `Shape`, whose fields are all of one type. It tests a
// pair in two steps: `most_shared` is a cheap bound on their intersection, made from the first four
// fields, and `iou` takes that bound and does the rest.
//
// Here, a box without area, inverted or with a NaN never exceeds a threshold of 0 or more.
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

template <class Rule>
struct Candidate {
  ShapeOf<Rule> box;
  int32_t group;
  int32_t index;  // negative for no candidate
};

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
  // If not 0, an index is `row * classes + group`, and all of a row's classes may share one box.
  int32_t classes = 0;
  bool shares_boxes = false;

  template <class Rule>
  ROIPOOL_INLINE Rule rule(int64_t entry) const {
    using Real = typename Rule::Real;
    const Real value = thresholds == nullptr
                           ? static_cast<Real>(threshold)
                           : greater(static_cast<const Real*>(thresholds)[entry], Real{0});
    return {value, static_cast<Real>(inclusive)};
  }

  template <class Rule>
  ROIPOOL_INLINE Candidate<Rule> candidate(Rule rule, int64_t entry, int32_t index) const {
    if (index < 0 || index >= count) return {{}, 0, -1};
    const int64_t row = entry * count + index;
    const auto* const numbers = static_cast<const typename Rule::Real*>(boxes);
    const int64_t box = shares_boxes ? entry * (count / classes) + index / classes : row;
    return {rule.box(numbers + Rule::kNumbers * box), classes == 0 ? groups[row] : index % classes,
            index};
  }
};

struct ChainedSuppressProblem : SuppressProblem {
  void* workspace;                // 16 bytes for each batch entry
  const int32_t* ends = nullptr;  // [batch]: how many candidates to visit; or null for all
};

}  // namespace roipool
