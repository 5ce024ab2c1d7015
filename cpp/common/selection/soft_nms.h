// Soft-NMS: the problem that kernels are given, and the decay of a score.
#pragma once

#include <cmath>

#include "common/selection/nms.h"

namespace roipool {

// e^x for x <= 0, and 0 below the normal numbers. It takes SIMD vectors as well as scalars, and
// gives the same bits on every device.
template <class Real, class Integers = IntegerLike<Real>, class Values>
ROIPOOL_INLINE Values exponential(Values x) {
  constexpr bool kWide = sizeof(Real) == 8;
  constexpr int kDigits = kWide ? 52 : 23;
  constexpr Real kLowest = kWide ? -708 : -87;
  // Adding kRounder rounds a value to a whole number. The low bits of the sum then hold that number
  // plus the exponent's bias.
  constexpr Real kRounder = kWide ? 0x1.8p52 + 1023 : 0x1.8p23 + 127;
  const Values rounded = x * Real(1.4426950408889634) + kRounder;
  const Values twos = rounded - kRounder;
  // The logarithm of 2 is split in two parts, so that the first part's product with `twos` is
  // exact.
  const Values rest = x - twos * Real(0.693145751953125) - twos * Real(1.4286068203094173e-6);
  // Taylor's series, by Horner's rule.
  Real coefficient = 1 / Real(kWide ? 6227020800.0 : 5040.0);
  Values sum = Values{} + coefficient;
  ROIPOOL_UNROLL
  for (int term = kWide ? 13 : 7; term > 2; --term) {
    coefficient *= static_cast<Real>(term);
    sum = sum * rest + coefficient;
  }
  sum = (sum * rest + 1) * rest + 1;
  const Integers exponent = bit_cast<Integers>(rounded) & (kWide ? 0x3FF : 0x7F);
  return x > kLowest ? sum * bit_cast<Values>(exponent << kDigits) : Values{};
}

template <class Real>
struct Decay {
  OverlapRule<Real> rule;  // only an IoU above its threshold changes a score
  Real steepness;          // -1 / sigma, or 0 for the linear rule

  template <class Integers = IntegerLike<Real>, class Values>
  ROIPOOL_INLINE Values factor(Values iou) const {
    return steepness == 0 ? 1 - iou : exponential<Real, Integers>(iou * iou * steepness);
  }
};

// The best score so far, and its box. Of equal scores, the lower index wins. A NaN is never the
// best.
template <class Real>
struct Leader {
  Real score;
  int32_t index;  // -1 while `score` is the threshold

  ROIPOOL_INLINE void take(Leader other) {
    if (other.score > score || (other.score == score && other.index < index)) *this = other;
  }

  // Like `take`, but `other.index` must be above every index so far, so ties need no test.
  ROIPOOL_INLINE void take_later(Leader other) {
    if (other.score > score) *this = other;
  }
};

struct SoftProblem {
  Element element;
  int64_t batch, count, size;
  const void* boxes;       // [batch, count, 4]
  const void* scores;      // [batch, count]; NaN for a box that takes no part
  const int32_t* groups;   // [batch, count]
  const void* thresholds;  // [batch, 2]: for the IoU and for the score
  int32_t* kept;           // [batch, size]
  void* kept_scores;       // [batch, size]
  void* remaining;         // [batch, count]: a workspace for the scores
  double sigma;

  template <class Real>
  ROIPOOL_INLINE Decay<Real> decay(int64_t entry) const {
    const Real threshold = static_cast<const Real*>(thresholds)[2 * entry];
    return {{greater(threshold, Real{0}), 0}, static_cast<Real>(sigma > 0 ? -1 / sigma : 0)};
  }

  template <class Real>
  ROIPOOL_INLINE Leader<Real> nobody(int64_t entry) const {
    return {greater<Real>(-INFINITY, static_cast<const Real*>(thresholds)[2 * entry + 1]), -1};
  }

  template <class Real>
  ROIPOOL_INLINE void write(int64_t entry, int64_t place, Leader<Real> leader) const {
    kept[entry * size + place] = leader.index;
    static_cast<Real*>(kept_scores)[entry * size + place] =
        leader.index < 0 ? static_cast<Real>(-INFINITY) : leader.score;
  }
};

}  // namespace roipool
