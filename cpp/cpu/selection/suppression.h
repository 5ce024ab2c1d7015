// Greedy suppression: each candidate is tested against its group's kept boxes, and nothing else.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "cpu/runtime/team.h"
#include "cpu/selection/kept_boxes.h"

namespace roipool::cpu {

inline double suppression_nanoseconds(int64_t batch, int64_t candidates, int64_t size) {
  const auto kept = static_cast<double>(std::min(candidates, size));
  return static_cast<double>(batch) * kept * (50 + 0.3 * kept);
}

// How long before its test a candidate's cells are fetched.
constexpr int64_t kTurnsAhead = 4;

// A tree, which no choice of ids makes slow, behind a table that ordinary ids all fit in.
template <class Rule>
class Groups {
 public:
  explicit Groups(int64_t most) : recent_(std::clamp<int64_t>(most, 1, 2048)) {}

  KeptBoxes<Rule>& operator[](int32_t id) {
    auto*& entry = recent_[static_cast<uint32_t>(id) % recent_.size()];
    if (entry == nullptr || entry->first != id) entry = &*all_.try_emplace(id, arena_).first;
    return entry->second;
  }

 private:
  Arena arena_;
  std::map<int32_t, KeptBoxes<Rule>> all_;
  std::vector<std::pair<const int32_t, KeptBoxes<Rule>>*> recent_;
};

// The indices of up to `size` kept candidates. `next()` gives them best first, then a negative
// index. Threads that have no image of their own help with each round's first test.
template <class Rule, class Next>
std::vector<int32_t> keep_greedily(const Team& team, Rule rule, int64_t size, const Next& next) {
  constexpr int64_t kRound = 256;
  constexpr int64_t kSlice = 32;
  struct Entrant {
    Candidate<Rule> candidate;
    KeptBoxes<Rule>* rivals;  // null if it can neither suppress nor be suppressed
    int64_t tested;
    bool is_suppressed;
  } round[kRound];
  Groups<Rule> groups(size);
  std::vector<int32_t> kept;
  const auto room = [&] { return size - static_cast<int64_t>(kept.size()); };
  for (bool more = true; more && room() > 0;) {
    const int64_t wanted = std::clamp(room(), kSlice, kRound);
    int64_t count = 0;
    int64_t pairs = 0;
    for (; count < wanted; ++count) {
      const Candidate<Rule> candidate = next();
      if (candidate.index < 0) break;
      round[count] = {candidate, nullptr, 0, false};
      if (!rule.can_overlap(candidate.box) || rule.threshold >= 1) continue;
      KeptBoxes<Rule>& rivals = groups[candidate.group];
      round[count] = {candidate, &rivals, rivals.size(), false};
      pairs += rivals.cost();
    }
    more = count == wanted;

    const int64_t slice = pairs < tuning().pairs_that_repay_helpers ? kRound : kSlice;
    team.run(ceil_div(count, slice), [&](int64_t index, int /*thread*/) {
      for (int64_t i = index * slice; i < std::min((index + 1) * slice, count); ++i) {
        if (const Entrant& later = round[std::min(i + kTurnsAhead, count - 1)]; later.rivals) {
          later.rivals->prefetch_near(later.candidate.box, rule);
        }
        auto& [candidate, rivals, _, is_suppressed] = round[i];
        is_suppressed = rivals != nullptr && rivals->suppress(candidate.box, rule);
      }
    });
    int64_t survivors[kRound];
    int64_t left = 0;
    for (int64_t i = 0; i < count; left += !round[i++].is_suppressed) survivors[left] = i;
    for (int64_t i = 0; i < left && room() > 0; ++i) {
      const auto& [candidate, rivals, tested, _] = round[survivors[i]];
      if (rivals != nullptr) {
        if (rivals->suppress_from(tested, candidate.box, rule)) continue;
        rivals->add(candidate.box, rule);
      }
      kept.push_back(candidate.index);
    }
  }
  return kept;
}

// Writes one entry's result. `next()` gives indices best first, then a negative one.
template <class Rule, class Next>
void suppress_entry(const SuppressProblem& problem, int64_t entry, const Team& team,
                    const Next& next) {
  const Rule rule = problem.rule<Rule>(entry);
  const std::vector<int32_t> kept = keep_greedily(
      team, rule, problem.size, [&] { return problem.candidate(rule, entry, next()); });
  int32_t* const result = problem.kept + entry * problem.size;
  std::fill(std::copy(kept.begin(), kept.end(), result), result + problem.size, -1);
}

template <template <class> class Rule>
void suppress_in_order(const SuppressProblem& problem) {
  const Team team(suppression_nanoseconds(problem.batch, problem.candidates, problem.size));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    const int32_t* index = problem.order + entry * problem.candidates;
    const int32_t* const end = index + problem.candidates;
    const auto next = [&] {
      index = std::find_if(index, end, [&](int32_t i) { return i >= 0 && i < problem.count; });
      return index == end ? -1 : *index++;
    };
    with_real(problem.element,
              [&](auto type) { suppress_entry<Rule<decltype(type)>>(problem, entry, team, next); });
  });
}

}  // namespace roipool::cpu
