// The test of a candidate against kept boxes, for each rule of overlap.
#include "common/boxes/rotated_iou.h"
#include "common/selection/merge.h"
#include "cpu/boxes/shapes.h"
#include "cpu/selection/nms.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Rule>
bool suppresses(const BoxBlock<Rule>* begin, const BoxBlock<Rule>* end,
                const ShapeOf<Rule>& candidate, Rule rule) {
  using Real = typename Rule::Real;
  const Shapes<Rule> box = in_every_lane<Rule>(candidate);
  // For the few boxes of a grid's cell, dividing for every pair costs less than branches that
  // cannot be predicted.
  if (Rule::kNumbers == 4 && (end - begin) * kBlockSize <= 8 * kLanes<Real>) {
    Vector<Real> highest{};
    for (const BoxBlock<Rule>* block = begin; block != end; ++block) {
      for (int lane = 0; lane < kBlockSize; lane += kLanes<Real>) {
        const Shapes<Rule> kept = lanes_from(*block, lane);
        highest = maximum(highest, rule.iou(kept, box, rule.most_shared(kept, box)));
      }
    }
    return any_greater(highest, broadcast<Vector<Real>>(rule.threshold));
  }
  // The union is no smaller than either box, so a pair can pass the threshold only if the shared
  // area is above `least_part` of the larger box's area. Few pairs meet that test, and the others
  // need no division.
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

template <class Rule>
int64_t first_suppressor(const BoxBlock<Rule>* blocks, int64_t count,
                         const ShapeOf<Rule>& candidate, Rule rule) {
  const Shapes<Rule> box = in_every_lane<Rule>(candidate);
  for (int64_t first = 0; first < count; first += kLanes<typename Rule::Real>) {
    const Shapes<Rule> kept = lanes_from(blocks[first / kBlockSize], first % kBlockSize);
    const auto shared = rule.most_shared(kept, box);
    if (!any(shared > 0)) continue;  // without reading the other fields
    const auto overlaps = rule.iou(kept, box, shared);
    if (const uint32_t lanes = mask_bits(overlaps > rule.threshold)) {
      return first + __builtin_ctz(lanes);
    }
  }
  return count;
}

template decltype(first_suppressor<MergeRule<float>>) first_suppressor<MergeRule<float>>;
template decltype(first_suppressor<MergeRule<double>>) first_suppressor<MergeRule<double>>;
template decltype(first_suppressor<TileRule<float>>) first_suppressor<TileRule<float>>;
template decltype(first_suppressor<TileRule<double>>) first_suppressor<TileRule<double>>;
template decltype(suppresses<OverlapRule<float>>) suppresses<OverlapRule<float>>;
template decltype(suppresses<OverlapRule<double>>) suppresses<OverlapRule<double>>;
template decltype(suppresses<RotatedRule<float>>) suppresses<RotatedRule<float>>;
template decltype(suppresses<RotatedRule<double>>) suppresses<RotatedRule<double>>;

}  // namespace roipool::cpu::ROIPOOL_ISA
