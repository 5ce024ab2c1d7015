#include "cpu/boxes/rotated_iou.h"
#include "cpu/boxes/shapes.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Real>
void overlap_row(const RotatedBox<Real>& box, const BoxBlock<RotatedRule<Real>>* others, int count,
                 Real* row) {
  using Rule = RotatedRule<Real>;
  constexpr int N = kLanes<Real>;
  const Shapes<Rule> a = in_every_lane<Rule>(box);
  for (int first = 0; first < count; first += N) {
    const Shapes<Rule> b = lanes_from(others[first / kBlockSize], first % kBlockSize);
    const auto most = Rule{}.most_shared(a, b);
    const auto iou = any(most > 0) ? Rule{}.iou(a, b, most) : Vector<Real>{};
    if (first + N <= count) {
      store(row + first, iou);
    } else {
      for (int i = first; i < count; ++i) row[i] = iou[i - first];
    }
  }
}

template decltype(overlap_row<float>) overlap_row<float>;
template decltype(overlap_row<double>) overlap_row<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
