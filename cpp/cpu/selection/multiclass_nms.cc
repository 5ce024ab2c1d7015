#include "cpu/solve.h"

#include "common/boxes/rotated_iou.h"
#include "common/selection/multiclass_nms.h"
#include "cpu/selection/ranking.h"
#include "cpu/selection/suppression.h"

namespace roipool::cpu {
namespace {

template <class Score>
void detect(const MulticlassProblem& problem, int64_t entry, const Team& team) {
  const int32_t sharing = problem.valid_by_rows ? problem.classes : 1;
  const Boolean* const valid = problem.valid + entry * problem.count / sharing;
  Ranking ranking(static_cast<const Score*>(problem.scores) + entry * problem.count, problem.count,
                  std::min(problem.candidates, 2 * problem.size),
                  [=](int32_t index) { return is_true(valid[index / sharing]); });
  ranking.only_above(static_cast<const Score*>(problem.score_thresholds)[entry]);
  int64_t allowed = problem.candidates;
  const auto next = [&] { return allowed-- > 0 ? ranking.next() : -1; };
  with_real(problem.element, [&](auto type) {
    if (problem.is_rotated) {
      suppress_entry<RotatedRule<decltype(type)>>(problem, entry, team, next);
    } else {
      suppress_entry<OverlapRule<decltype(type)>>(problem, entry, team, next);
    }
  });
}

}  // namespace

template <>
void solve(const MulticlassProblem& problem) {
  const Team team(static_cast<double>(problem.batch * problem.count) +
                  suppression_nanoseconds(problem.batch, problem.candidates, problem.size));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.score_element,
              [&](auto type) { detect<decltype(type)>(problem, entry, team); });
  });
}

}  // namespace roipool::cpu
