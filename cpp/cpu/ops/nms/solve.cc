#include "cpu/solve.h"
#include "cpu/ops/nms/ranking.h"
#include "cpu/ops/nms/suppression.h"

namespace roipool::cpu {
namespace {

template <class Real>
void rank_entry(const RankProblem& problem, int64_t entry) {
  Ranking<Real> ranking(problem.count);
  for (int64_t i = 0, at = entry * problem.count; i < problem.count; ++i, ++at) {
    if (problem.takes_part[at]) ranking.enter(i, static_cast<const Real*>(problem.scores)[at]);
  }
  std::generate_n(problem.order + entry * problem.size, problem.size,
                  [&] { return ranking.next(problem.size); });
}

template <class Rule>
void suppress_entry(const SuppressProblem& problem, int64_t entry, const Team& team) {
  const int32_t* index = problem.order + entry * problem.candidates;
  const int32_t* const end = index + problem.candidates;
  const Rule rule = problem.rule<Rule>(entry);
  const auto next = [&] {
    Candidate<Rule> candidate{{}, 0, -1};
    while (candidate.index < 0 && index != end) {
      candidate = problem.candidate(rule, entry, *index++);
    }
    return candidate;
  };
  const std::vector<int32_t> kept = keep_greedily(team, rule, problem.size, next);
  int32_t* const result = problem.kept + entry * problem.size;
  std::fill(std::copy(kept.begin(), kept.end(), result), result + problem.size, -1);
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
  const Team team(suppression_nanoseconds(problem.batch, problem.candidates, problem.size));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) {
      suppress_entry<OverlapRule<decltype(type)>>(problem, entry, team);
    });
  });
}

template <>
void solve(const ChainedSuppressProblem& problem) {
  solve<SuppressProblem>(problem);
}

}  // namespace roipool::cpu
