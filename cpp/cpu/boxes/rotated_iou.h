// The SIMD kernel of the rotated IoU.
#pragma once

#include "common/boxes/rotated_iou.h"
#include "cpu/boxes/box_block.h"

namespace roipool::cpu {

// The IoU of one box with each of `count` others.
ROIPOOL_KERNEL_TEMPLATE(Real, void, overlap_row,
                        (const RotatedBox<Real>& box, const BoxBlock<RotatedRule<Real>>* others,
                         int count, Real* row))

}  // namespace roipool::cpu
