// Non-maximum suppression: the problems that kernels are given.
#pragma once

#include "common/boxes/overlap.h"
#include "common/workspaces.h"

namespace roipool {

template <class Rule>
struct Candidate {
  ShapeOf<Rule> box;
  int32_t group;
  int32_t index;  // negative for no candidate
};

// The kernel visits each entry's boxes in the given order, and keeps up to `size` of them. `kept`
// gets their indices, padded with -1.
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
  // If `classes` is not 0, an index is `row * classes + group`, and with `shares_boxes` all of a
  // row's classes have one box.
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
  void* workspace;                // kChainWords for each batch entry
  const int32_t* ends = nullptr;  // [batch]: how many candidates to visit; or null for all
};

// Like ChainedSuppressProblem, but the boxes are rotated, and have five numbers each.
struct RotatedSuppressProblem : ChainedSuppressProblem {};

}  // namespace roipool
