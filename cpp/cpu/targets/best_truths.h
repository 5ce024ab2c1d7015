// The SIMD kernel of `match_boxes`.
#pragma once

#include "cpu/boxes/box_block.h"

namespace roipool::cpu {

constexpr int kRunOfBoxes = 1024;

template <class Real>
struct RunOfBoxes {
  BoxBlock<OverlapRule<Real>> blocks[kRunOfBoxes / kBlockSize];
  Real best[kRunOfBoxes];
  IntegerLike<Real> indices[kRunOfBoxes];
};

// For one box or a vector of them. Boxes that share nothing have 0, even if neither has an area.
template <class Real, class Values>
ROIPOOL_INLINE Values iou_or_zero(const Box<Values>& truth, const Box<Values>& box) {
  const OverlapRule<Real> rule{};
  const Values shared = rule.most_shared(truth, box);
  return shared > 0 ? rule.iou(truth, box, shared) : Values{};
}

// Lets one more truth compete for the first `count` boxes, and returns its highest IoU among them.
ROIPOOL_KERNEL_TEMPLATE(Real, Real, offer_truth,
                        (const Box<Real>& truth, int32_t index, RunOfBoxes<Real>& run, int count))

}  // namespace roipool::cpu
