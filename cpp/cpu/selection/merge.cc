// Suppression that also notes, for each box, the first kept box that suppresses it.
#include "cpu/solve.h"

#include "cpu/selection/suppression.h"

namespace roipool::cpu {
namespace {

// The row of the first kept box that suppresses this one, or `otherwise`, which is above all rows.
template <class Real>
int32_t owner_of(const NumberedBox<Real>& box, const KeptBoxes<MergeRule<Real>>& kept,
                 MergeRule<Real> rule, int32_t otherwise) {
  IntegerLike<Real> owner = otherwise;
  kept.visit_near(box, rule, [&](const BoxList<MergeRule<Real>>& list) {
    const int64_t place = list.first_suppressor(box, rule);
    if (place < list.size()) owner = lesser(owner, bit_cast<IntegerLike<Real>>(list[place].row));
  });
  return static_cast<int32_t>(owner);
}

template <class Real>
void merge_entry(const MergeProblem& problem, int64_t entry) {
  const MergeRule<Real> rule{problem.rule<OverlapRule<Real>>(entry), problem.over_smaller};
  int32_t* const kept = problem.kept + entry * problem.size;
  int32_t* const owners = problem.owners + entry * problem.count;
  std::fill_n(kept, problem.size, -1);
  std::fill_n(owners, problem.count, -1);
  Groups<MergeRule<Real>> groups(problem.size);
  int32_t next_row = 0;
  // Even when the result is full, the remaining boxes may belong to its rows.
  for (int64_t turn = 0; turn < problem.candidates; ++turn) {
    const auto [plain, group, index] = problem.candidate<OverlapRule<Real>>(
        rule, entry, problem.order[entry * problem.candidates + turn]);
    if (index < 0) continue;
    const NumberedBox<Real> box{plain, bit_cast<Real>(IntegerLike<Real>{next_row})};
    auto* const rivals = rule.can_overlap(box) ? &groups[group] : nullptr;
    const int32_t row = rivals != nullptr ? owner_of(box, *rivals, rule, next_row) : next_row;
    if (row == problem.size) continue;
    owners[index] = row;
    if (row < next_row) continue;
    kept[next_row++] = index;
    if (rivals != nullptr) rivals->add(box, rule);
  }
}

}  // namespace

template <>
void solve(const MergeProblem& problem) {
  const Team team(100.0 * static_cast<double>(problem.batch * problem.candidates));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) { merge_entry<decltype(type)>(problem, entry); });
  });
}

}  // namespace roipool::cpu
