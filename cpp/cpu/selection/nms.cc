#include "cpu/solve.h"

#include "common/boxes/rotated_iou.h"
#include "cpu/selection/ranking.h"
#include "cpu/selection/suppression.h"

namespace roipool::cpu {
namespace {

template <class Real>
void rank_entry(const RankProblem& problem, int64_t entry) {
  const Real* const scores = static_cast<const Real*>(problem.scores) + entry * problem.count;
  const Boolean* const takes_part = problem.takes_part + entry * problem.count;
  const Boolean* const end = takes_part + problem.count;
  int32_t* const order = problem.order + entry * problem.size;
  if ((problem.count - std::count(takes_part, end, Boolean{})) *
          tuning().scores_for_one_picked_out >
      problem.count) {
    Ranking ranking(scores, problem.count, problem.size,
                    [=](int32_t i) { return is_true(takes_part[i]); });
    std::generate_n(order, problem.size, [&] { return ranking.next(); });
    return;
  }
  // Few take part, so those are picked out without reading the other scores.
  std::vector<Ranked<Real>> few, spare;
  for (int32_t i = 0; i < problem.count; ++i) {
    if (is_true(takes_part[i])) few.push_back({rank_key<Real>(scores[i]), i});
  }
  radix_sort(few, spare, [](const Ranked<Real>& one) { return one.key; });
  few.resize(problem.size, {0, -1});
  std::transform(few.begin(), few.end(), order, [](const Ranked<Real>& one) { return one.index; });
}

}  // namespace

template <>
void solve(const RankProblem& problem) {
  const Team team(10.0 * static_cast<double>(problem.batch * problem.count));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) { rank_entry<decltype(type)>(problem, entry); });
  });
}

template <>
void solve(const SuppressProblem& problem) {
  suppress_in_order<OverlapRule>(problem);
}

template <>
void solve(const ChainedSuppressProblem& problem) {
  solve<SuppressProblem>(problem);
}

template <>
void solve(const RotatedSuppressProblem& problem) {
  suppress_in_order<RotatedRule>(problem);
}

}  // namespace roipool::cpu
