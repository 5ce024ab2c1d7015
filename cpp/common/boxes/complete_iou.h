// The complete IoU (Zheng et al. 2020), with the constants of `box_iou(kind="ciou")`.
#pragma once

#include <cmath>

#include "common/boxes/overlap.h"

namespace roipool {

// A negative side counts as 0.
template <class Real>
Box<Real> box_without_negative_sides(const Real* row) {
  const Real corners[]{row[0], row[1], row[2] < row[0] ? row[0] : row[2],
                       row[3] < row[1] ? row[1] : row[3]};
  return OverlapRule<Real>{}.box(corners);
}

template <class Real>
Real aspect_angle(const Box<Real>& box) {
  return std::atan2(box.x2 - box.x1, box.y2 - box.y1);
}

// The IoU less the penalty for the distance of the centres. This value bounds the complete IoU from
// above.
template <class Real>
struct DistanceIou {
  static constexpr Real kEpsilon = 1e-7;

  Real iou, value;

  DistanceIou(const Box<Real>& a, const Box<Real>& b) {
    const auto squared = [](Real x, Real y) { return x * x + y * y; };
    const auto centre = [](Real low, Real high) { return low + (high - low) / 2; };
    const OverlapRule<Real> rule{};
    iou = rule.iou(a, b, rule.most_shared(a, b));
    const Real apart =
        squared(centre(a.x1, a.x2) - centre(b.x1, b.x2), centre(a.y1, a.y2) - centre(b.y1, b.y2));
    const Real hull =
        squared(greater(a.x2, b.x2) - lesser(a.x1, b.x1), greater(a.y2, b.y2) - lesser(a.y1, b.y1));
    value = iou - apart / (hull + kEpsilon);
  }

  // The complete IoU, where `angle` is the difference of the two boxes' aspect angles.
  Real complete(Real angle) const {
    const Real turn = static_cast<Real>(M_2_PI) * angle;
    const Real mismatch = turn * turn;
    return value - mismatch / (1 - iou + mismatch + kEpsilon) * mismatch;
  }
};

}  // namespace roipool
