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
  Ranking ranking(scores, problem.count, problem.size,
                  [=](int32_t i) { return is_true(takes_part[i]); });
  std::generate_n(problem.order + entry * problem.size, problem.size,
                  [&] { return ranking.next(); });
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
