#include "cpu/ops/nms/kernels.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

template <class Real>
bool suppresses(const KeptBlock<Real>* begin, const KeptBlock<Real>* end,
                const Candidate<Real>& candidate, OverlapRule<Real> rule) {
  using Values = Vector<Real>;
  const Box<Real>& one = candidate.box;
  const Box<Values> box{broadcast<Values>(one.x1), broadcast<Values>(one.y1),
                        broadcast<Values>(one.x2), broadcast<Values>(one.y2),
                        broadcast<Values>(one.area)};
  const auto group = broadcast<Vector<IntegerLike<Real>>>(candidate.group);
  // The union is no smaller than the candidate, so few boxes get as far as the division.
  const Real least_shared = Real{0.99} * rule.threshold * one.area;
  for (const KeptBlock<Real>* block = begin; block != end; ++block) {
    for (int lane = 0; lane < kKeptBlockSize; lane += kLanes<Real>) {
      const Box<Values> kept{load<Real>(block->x1 + lane), load<Real>(block->y1 + lane),
                             load<Real>(block->x2 + lane), load<Real>(block->y2 + lane),
                             load<Real>(block->area + lane)};
      const Values shared = rule.intersection(kept, box);
      if (__builtin_expect(!any(shared > least_shared), 1)) continue;
      const auto same_group = load<IntegerLike<Real>>(block->group + lane) == group;
      if (any(rule.exceeded(kept, box, shared) & same_group)) return true;
    }
  }
  return false;
}

}  // namespace

bool suppresses_float(const KeptBlock<float>* begin, const KeptBlock<float>* end,
                      const Candidate<float>& candidate, OverlapRule<float> rule) {
  return suppresses(begin, end, candidate, rule);
}

bool suppresses_double(const KeptBlock<double>* begin, const KeptBlock<double>* end,
                       const Candidate<double>& candidate, OverlapRule<double> rule) {
  return suppresses(begin, end, candidate, rule);
}

}  // namespace roipool::cpu::ROIPOOL_ISA
