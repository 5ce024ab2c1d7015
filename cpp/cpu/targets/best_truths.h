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

// The IoU, for one box or a vector of boxes. Boxes that share nothing have an IoU of 0, even if
// neither has an area.
template <class Real, class Values>
ROIPOOL_INLINE Values iou_or_zero(const Box<Values>& truth, const Box<Values>& box) {
  const OverlapRule<Real> rule{};
  const Values shared = rule.most_shared(truth, box);
  return shared > 0 ? rule.iou(truth, box, shared) : Values{};
}

// Makes `truth` the best truth of each of the run's first `count` boxes whose best IoU so far it
// beats. Returns the truth's highest IoU with any of those `count` boxes.
ROIPOOL_KERNEL_TEMPLATE(Real, Real, offer_truth,
                        (const Box<Real>& truth, int32_t index, RunOfBoxes<Real>& run, int count))

}  // namespace roipool::cpu
