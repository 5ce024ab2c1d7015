#include "cpu/simd/kernels.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Real>
bool suppresses(const KeptBlock<Real>* begin, const KeptBlock<Real>* end,
                const Candidate<Real>& candidate, OverlapRule<Real> rule) {
  using Values = Vector<Real>;
  const Box<Real>& one = candidate.box;
  const Box<Values> box{broadcast<Values>(one.x1), broadcast<Values>(one.y1),
                        broadcast<Values>(one.x2), broadcast<Values>(one.y2),
                        broadcast<Values>(one.area)};
  const auto group = broadcast<Vector<IntegerLike<Real>>>(candidate.group);
  for (const KeptBlock<Real>* block = begin; block != end; ++block) {
    decltype(Values{} > Values{}) found{};
    unrolled<kKeptBlockSize / kLanes<Real>>([&](int k) ROIPOOL_LAMBDA {
      const int lane = k * kLanes<Real>;
      const Box<Values> kept{load<Real>(block->x1 + lane), load<Real>(block->y1 + lane),
                             load<Real>(block->x2 + lane), load<Real>(block->y2 + lane),
                             load<Real>(block->area + lane)};
      found |= rule.exceeded(kept, box, rule.intersection(kept, box)) &
               (load<IntegerLike<Real>>(block->group + lane) == group);
    });
    if (any(found)) return true;
  }
  return false;
}

template Suppresses<float> suppresses<float>;
template Suppresses<double> suppresses<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
