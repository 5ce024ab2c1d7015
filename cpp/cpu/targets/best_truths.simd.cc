#include "cpu/targets/best_truths.h"
#include "cpu/boxes/shapes.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Real>
Real offer_truth(const Box<Real>& truth, int32_t index, RunOfBoxes<Real>& run, int count) {
  using Indices = Vector<IntegerLike<Real>>;
  const auto own = in_every_lane<OverlapRule<Real>>(truth);
  Vector<Real> highest{};
  for (int first = 0; first < count; first += kLanes<Real>) {
    const auto iou =
        iou_or_zero<Real>(own, lanes_from(run.blocks[first / kBlockSize], first % kBlockSize));
    const auto best = load<Real>(run.best + first);
    const auto indices = load_bytes<Indices>(run.indices + first);
    store(run.indices + first, iou > best ? Indices{} + index : indices);
    store(run.best + first, greater(best, iou));
    highest = greater(highest, iou);
  }
  Real result = 0;
  for (int lane = 0; lane < kLanes<Real>; ++lane) result = greater(result, highest[lane]);
  return result;
}

template decltype(offer_truth<float>) offer_truth<float>;
template decltype(offer_truth<double>) offer_truth<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
