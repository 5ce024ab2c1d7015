// Putting scores in order: the problems that kernels are given, and the order itself.
#pragma once

#include "common/element.h"
#include "common/workspaces.h"

namespace roipool {

// The best `size` of each entry's `count` scores that take part, as indices; then -1.
struct RankProblem {
  Element element;
  int64_t batch, count, size;
  const void* scores;
  const Boolean* takes_part;
  int32_t* order;
};

// The same on a GPU. If `size` is below `count`, only the first `size - kRankSlack` places count.
struct SelectProblem : RankProblem {
  int32_t sharing;         // how many scores in a row have one entry of `takes_part`
  const void* thresholds;  // [batch]: a score must be above its own, unless that is NaN
  bool skips_nan;
  int32_t* spare;  // a workspace like `order`
  void* state;     // a workspace of `state_bytes` for each batch entry
  int64_t state_bytes;
};

template <class Real>
using RankKey = std::make_unsigned_t<IntegerLike<Real>>;

// Better scores have lower keys, NaN has 0, and none has the highest. For scalars and vectors.
template <class Real, class Keys = RankKey<Real>, class Scores>
ROIPOOL_INLINE Keys rank_key(Scores scores) {
  constexpr RankKey<Real> kSign = ~RankKey<Real>{0} / 2 + 1;
  const auto bits = bit_cast<Keys>(scores);
  const Keys magnitude = bits & ~kSign;
  const Keys key = bits >= kSign ? bits : kSign - bits;
  return magnitude > bit_cast<RankKey<Real>>(static_cast<Real>(__builtin_inf())) ? Keys{} : key;
}

template <class Real>
struct Ranked {
  RankKey<Real> key;
  int32_t index;

  // Of equal scores, the lower index comes first.
  ROIPOOL_INLINE bool operator<(const Ranked& other) const {
    return (key < other.key) | ((key == other.key) & (index < other.index));
  }
  ROIPOOL_INLINE bool operator>(const Ranked& other) const { return other < *this; }
};

}  // namespace roipool
