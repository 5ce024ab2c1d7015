#include "cpu/targets/one_to_one.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

constexpr int N = kLanes<double>;
using Doubles = Vector<double>;
using Integers = Vector<int64_t>;

// Offers each open task the way through the step's agent, and returns the shortest of the open
// tasks' lengths.
template <bool kIsFirst, class Real>
double offer_ways(const SearchStep step, const Real* costs, OpenTasks open) {
  const Integers agent = Integers{} + step.agent;
  auto nearest = broadcast<Doubles>(unreachable());
  // The last vector may repeat some tasks, which changes nothing.
  in_overlapping_steps<N>(step.tasks, [&](int64_t first) ROIPOOL_LAMBDA {
    const Doubles cost = __builtin_convertvector(load<Real, N>(costs + first), Doubles);
    const Doubles via_agent =
        step.start + step.tariff(cost) - load<double>(step.task_price + first);
    const Doubles known = kIsFirst ? via_agent : load<double>(open.lengths + first);
    const Integers from = kIsFirst ? agent : load<int64_t>(open.agents + first);
    store(open.agents + first, via_agent < known ? agent : from);
    store(open.lengths + first, lesser(known, via_agent));
    nearest = lesser(nearest, lesser(known, via_agent));
  });
  double shortest = unreachable();
  unrolled<N>([&](int lane) ROIPOOL_LAMBDA { shortest = lesser(shortest, nearest[lane]); });
  return shortest;
}

// The first free task at this distance or, if all the tasks at this distance are owned, the first
// of them.
NearTask task_at(double distance, const SearchStep& step, const double* lengths) {
  NearTask best{distance, UINT32_MAX};
  for (int64_t start = 0; start < step.tasks && best.is_owned(); start += N) {
    const int64_t first = lesser<int64_t>(start, step.tasks - N);
    for (uint32_t lanes = mask_bits(load<double>(lengths + first) == distance); lanes != 0;
         lanes &= lanes - 1) {
      const auto task = static_cast<uint32_t>(first + __builtin_ctz(lanes));
      best.tag = lesser(best.tag, task | (step.owner[task] < 0 ? 0 : NearTask::kOwned));
    }
  }
  return best;
}

}  // namespace

template <class Real>
NearTask relax(const SearchStep& step, const Real* costs, OpenTasks open) {
  static_assert(N <= SearchStep::kLeastTasks);
  if (step.is_first) memset(step.is_settled, 0, step.tasks * sizeof(int32_t));
  const double distance =
      step.is_first ? offer_ways<true>(step, costs, open) : offer_ways<false>(step, costs, open);
  const NearTask nearest = task_at(distance, step, open.lengths);
  step.distance[nearest.task()] = distance;
  step.reached_from[nearest.task()] = static_cast<int32_t>(open.agents[nearest.task()]);
  open.lengths[nearest.task()] = not_a_number<double>();
  return nearest;
}

template decltype(relax<float>) relax<float>;
template decltype(relax<double>) relax<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
