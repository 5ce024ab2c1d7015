// Putting scores in order: the problems that kernels are given, and the order itself.
#pragma once

#include "common/element.h"
#include "common/workspaces.h"

namespace roipool {

// Each entry has `count` scores. `order` gets the indices of the best `size` scores that take part,
// padded with -1.
struct RankProblem {
  Element element;
  int64_t batch, count, size;
  const void* scores;
  const Boolean* takes_part;
  int32_t* order;
};

// The GPU's form of RankProblem. If `size` is below `count`, only the first `size - kRankSlack`
// places of `order` are results, and the rest is room to work in.
struct SelectProblem : RankProblem {
  int32_t sharing;         // how many consecutive scores share one flag of `takes_part`
  const void* thresholds;  // [batch]: a score must be above its entry's threshold; NaN for none
  bool skips_nan;
  int32_t* spare;  // a workspace like `order`
  void* state;     // a workspace of `state_bytes` for each batch entry
  int64_t state_bytes;
};

template <class Real>
using RankKey = std::make_unsigned_t<IntegerLike<Real>>;

// Maps a score, or a vector of scores, to an unsigned key. Better scores have lower keys, and NaN
// has the key 0. No score has the highest possible key.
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
