#include "cpu/selection/soft_nms.h"
#include "cpu/boxes/shapes.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Real>
Leader<Real> rescore(ScoredBlock<Real>* blocks, int32_t count,
                     const Candidate<OverlapRule<Real>>& winner, Decay<Real> decay,
                     Leader<Real> nobody) {
  using Rule = OverlapRule<Real>;
  using Integers = Vector<IntegerLike<Real>>;
  constexpr int N = kLanes<Real>;
  const Shapes<Rule> box = in_every_lane<Rule>(winner.box);
  auto best = broadcast<Vector<Real>>(nobody.score);
  auto where = broadcast<Integers>(-1);
  for (int32_t index = 0; index < count; ++index) {
    ScoredBlock<Real>& block = blocks[index];
    for (int lane = 0; lane < kBlockSize; lane += N) {
      const Shapes<Rule> others = lanes_from(block.boxes, lane);
      const auto in_group = load<IntegerLike<Real>>(block.groups + lane) == winner.group;
      const auto shared = in_group ? decay.rule.most_shared(box, others) : Vector<Real>{};
      auto scores = load<Real>(block.scores + lane);
      if (any_greater(shared, Vector<Real>{})) {
        const auto iou = decay.rule.iou(box, others, shared);
        scores =
            iou > decay.rule.threshold ? scores * decay.template factor<Integers>(iou) : scores;
        store(block.scores + lane, scores);
      }
      where = scores > best ? broadcast<Integers>(index * kBlockSize + lane) : where;
      best = maximum(best, scores);
    }
  }
  for (int i = 0; i < N; ++i) {
    if (where[i] >= 0) nobody.take({best[i], static_cast<int32_t>(where[i] + i)});
  }
  return nobody;
}

template decltype(rescore<float>) rescore<float>;
template decltype(rescore<double>) rescore<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
