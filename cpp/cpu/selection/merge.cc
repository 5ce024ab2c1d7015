// Suppression that also notes, for each box, the first kept box that suppresses it.
#include "cpu/solve.h"

#include "cpu/selection/suppression.h"

namespace roipool::cpu {
namespace {

// Returns the row in the result of the first kept box that suppresses `box`. If no kept box does,
// returns `otherwise`, which must be above every kept box's row.
template <class Rule>
int32_t owner_of(const ShapeOf<Rule>& box, const KeptBoxes<Rule>& kept, Rule rule,
                 int32_t otherwise) {
  using Row = IntegerLike<typename Rule::Real>;
  Row owner = otherwise;
  kept.visit_near(box, rule, [&](const BoxList<Rule>& list) {
    const int64_t place = list.first_suppressor(box, rule);
    if (place < list.size()) owner = lesser(owner, bit_cast<Row>(list[place].row));
  });
  return static_cast<int32_t>(owner);
}

template <class Rule>
ROIPOOL_INLINE void prefetch_candidate(const OwnersProblem& problem, int64_t entry, int64_t turn) {
  if (turn >= problem.candidates) return;
  const int32_t index = problem.order[entry * problem.candidates + turn];
  if (index < 0 || index >= problem.count) return;
  const int64_t row = entry * problem.count + index;
  __builtin_prefetch(static_cast<const typename Rule::Real*>(problem.boxes) + Rule::kNumbers * row);
  __builtin_prefetch(problem.groups + row);
}

template <class Rule>
void merge_entry(const OwnersProblem& problem, int64_t entry, Rule rule) {
  using Real = typename Rule::Real;
  int32_t* const kept = problem.kept + entry * problem.size;
  int32_t* const owners = problem.owners + entry * problem.count;
  std::fill_n(kept, problem.size, -1);
  std::fill_n(owners, problem.count, -1);
  Groups<Rule> groups(problem.size);
  int32_t next_row = 0;
  const auto candidate_at = [&](int64_t turn) {
    const bool exists = turn < problem.candidates;
    return problem.candidate(rule, entry,
                             exists ? problem.order[entry * problem.candidates + turn] : -1);
  };
  // Even when the result is full, the remaining boxes may still have an owner among the kept boxes.
  for (int64_t turn = 0; turn < problem.candidates; ++turn) {
    if (next_row >= tuning().boxes_that_repay_prefetching) {
      prefetch_candidate<Rule>(problem, entry, turn + 4 * kTurnsAhead);
      const Candidate<Rule> later = candidate_at(turn + kTurnsAhead);
      if (later.index >= 0) groups[later.group].prefetch_near(later.box, rule);
    }
    auto [box, group, index] = candidate_at(turn);
    if (index < 0) continue;
    box.row = bit_cast<Real>(IntegerLike<Real>{next_row});
    auto* const rivals = rule.can_overlap(box) ? &groups[group] : nullptr;
    const int32_t row = rivals != nullptr ? owner_of(box, *rivals, rule, next_row) : next_row;
    if (row == problem.size) continue;
    owners[index] = row;
    if (row < next_row) continue;
    kept[next_row++] = index;
    if (rivals != nullptr) rivals->add(box, rule);
  }
}

// `rule_from` turns a plain OverlapRule, which has the entry's threshold, into the rule to merge
// by.
template <class RuleFrom>
void merge_each(const OwnersProblem& problem, const RuleFrom& rule_from) {
  const Team team(100.0 * static_cast<double>(problem.batch * problem.candidates));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) {
      merge_entry(problem, entry, rule_from(problem.rule<OverlapRule<decltype(type)>>(entry)));
    });
  });
}

}  // namespace

template <>
void solve(const MergeProblem& problem) {
  merge_each(problem, [&](auto plain) {
    return MergeRule<decltype(plain.threshold)>{plain, problem.over_smaller};
  });
}

template <>
void solve(const MergeTilesProblem& problem) {
  merge_each(problem, [](auto plain) { return TileRule<decltype(plain.threshold)>{plain}; });
}

}  // namespace roipool::cpu
