#include "cpu/targets/one_to_one.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

constexpr int N = kLanes<double>;
using Doubles = Vector<double>;
using Integers = Vector<int32_t, N>;

template <bool kIsFirst, class Real>
NearTask relax_tasks(const SearchStep step, const Real* costs) {
  const Doubles far = broadcast<Doubles>(unreachable());
  Doubles nearest = far;
  // The last vector may repeat some tasks, which changes nothing.
  in_overlapping_steps<N>(step.tasks, [&](int64_t first) ROIPOOL_LAMBDA {
    const Doubles cost = __builtin_convertvector(load<Real, N>(costs + first), Doubles);
    const Doubles via_agent =
        step.start + step.tariff(cost) - load<double>(step.task_price + first);
    if constexpr (kIsFirst) {
      store(step.is_settled + first, Integers{});
      store(step.reached_from + first, Integers{} + step.agent);
      store(step.distance + first, via_agent);
      nearest = lesser(nearest, via_agent);
    } else {
      const Integers is_settled = load<int32_t, N>(step.is_settled + first);
      const auto is_open = __builtin_convertvector(is_settled, Doubles) == 0;
      const Doubles known = load<double>(step.distance + first);
      const Doubles distance = is_open ? lesser(known, via_agent) : known;
      const Integers is_nearer = __builtin_convertvector(distance < known, Integers);
      const Integers from = load<int32_t, N>(step.reached_from + first);
      store(step.reached_from + first, is_nearer != 0 ? Integers{} + step.agent : from);
      store(step.distance + first, distance);
      nearest = lesser(nearest, is_open ? distance : far);
    }
  });

  NearTask best{unreachable(), UINT32_MAX};
  unrolled<N>([&](int lane)
                  ROIPOOL_LAMBDA { best.distance = lesser(best.distance, nearest[lane]); });
  for (int64_t start = 0; start < step.tasks && best.is_owned(); start += N) {
    const int64_t first = lesser<int64_t>(start, step.tasks - N);
    uint32_t lanes = mask_bits(load<double>(step.distance + first) == best.distance);
    for (; lanes != 0; lanes &= lanes - 1) {
      const auto task = static_cast<uint32_t>(first + __builtin_ctz(lanes));
      if (step.is_settled[task] != 0) continue;
      best.tag = lesser(best.tag, task | (step.owner[task] < 0 ? 0 : NearTask::kOwned));
    }
  }
  return best;
}

}  // namespace

template <class Real>
NearTask relax(const SearchStep& step, const Real* costs) {
  static_assert(N <= SearchStep::kLeastTasks);
  return step.is_first ? relax_tasks<true>(step, costs) : relax_tasks<false>(step, costs);
}

template decltype(relax<float>) relax<float>;
template decltype(relax<double>) relax<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
