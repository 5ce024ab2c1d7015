// The SIMD kernel of soft-NMS, and the boxes that it is given.
#pragma once

#include "common/selection/soft_nms.h"
#include "cpu/selection/nms.h"

namespace roipool::cpu {

template <class Real>
struct ScoredBlock {
  BoxBlock<OverlapRule<Real>> boxes;
  Real scores[kBlockSize];  // NaN once a box is taken, and in lanes that are not in use
  IntegerLike<Real> groups[kBlockSize];
};

// Lowers the scores of the boxes that the winner overlaps, and returns the place of the best.
ROIPOOL_KERNEL_TEMPLATE(Real, Leader<Real>, rescore,
                        (ScoredBlock<Real> * blocks, int32_t count,
                         const Candidate<OverlapRule<Real>>& winner, Decay<Real>,
                         Leader<Real> nobody))

}  // namespace roipool::cpu
