// The SIMD kernels of NMS.
#pragma once

#include "common/selection/nms.h"
#include "common/selection/rank.h"
#include "cpu/boxes/box_block.h"

namespace roipool::cpu {

// Lists the scores of a range whose keys are in [low, high), and returns how many there are.
ROIPOOL_KERNEL_TEMPLATE(Real, int, list_keys,
                        (const Real* scores, Range, RankKey<Real> low, RankKey<Real> high,
                         Ranked<Real>* list))

// Whether any of these boxes suppresses the candidate.
ROIPOOL_KERNEL_TEMPLATE(Rule, bool, suppresses,
                        (const BoxBlock<Rule>* begin, const BoxBlock<Rule>* end,
                         const ShapeOf<Rule>& candidate, Rule))

// The place of the first of `count` boxes that suppresses the candidate, or `count`.
ROIPOOL_KERNEL_TEMPLATE(Rule, int64_t, first_suppressor,
                        (const BoxBlock<Rule>* blocks, int64_t count,
                         const ShapeOf<Rule>& candidate, Rule))

}  // namespace roipool::cpu
