// The test of a candidate against kept boxes. Each rule instantiates it in a *.simd.cc file.
#pragma once

#include "cpu/ops/nms/shapes.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Rule>
bool suppresses(const BoxBlock<Rule>* begin, const BoxBlock<Rule>* end,
                const ShapeOf<Rule>& candidate, Rule rule) {
  using Real = typename Rule::Real;
  const Shapes<Rule> box = in_every_lane<Rule>(candidate);
  // The union is no smaller than either box, so few pairs get as far as the division.
  const Real least_part = Real{0.99} * rule.threshold;
  for (const BoxBlock<Rule>* block = begin; block != end; ++block) {
    for (int lane = 0; lane < kBlockSize; lane += kLanes<Real>) {
      const Shapes<Rule> kept = lanes_from(*block, lane);
      const auto shared = rule.most_shared(kept, box);
      const auto least = least_part * maximum(box.area, kept.area);
      if (__builtin_expect(!any_greater(shared, least), 1)) continue;
      if (any(rule.iou(kept, box, shared) > rule.threshold)) return true;
    }
  }
  return false;
}

}  // namespace roipool::cpu::ROIPOOL_ISA
