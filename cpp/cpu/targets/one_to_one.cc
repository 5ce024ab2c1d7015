// One-to-one matching: one thread solves a whole batch entry.
#include "cpu/solve.h"

#include <vector>

#include "cpu/runtime/team.h"
#include "cpu/targets/one_to_one.h"

namespace roipool::cpu {
namespace {

struct Alone {
  static constexpr int kSize = 1;

  static int rank() { return 0; }
  static void meet() {}
  static NearTask nearest(NearTask own) { return own; }

  template <class Choose>
  static int32_t list(int64_t count, const Choose& choose, int32_t* list) {
    int32_t length = 0;
    for (int32_t i = 0; i < count; ++i) {
      if (const int32_t chosen = choose(i); chosen >= 0) list[length++] = chosen;
    }
    return length;
  }
};

// A search reads all of an agent's costs, so this table stores each agent's costs side by side.
template <class Real>
class CostTable {
 public:
  explicit CostTable(const Assignment<Real, Alone>& assignment)
      : tasks_(assignment.tasks()),
        costs_(assignment.agents() * tasks_),
        lengths_(tasks_),
        agents_(tasks_) {
    constexpr int64_t kAtATime = 16;  // a cache line of each agent's costs
    for (int64_t first = 0; first < tasks_; first += kAtATime) {
      for (int32_t agent = 0; agent < assignment.agents(); ++agent) {
        for (int64_t task = first; task < lesser(first + kAtATime, tasks_); ++task) {
          costs_[agent * tasks_ + task] = assignment.given_cost(agent, static_cast<int32_t>(task));
        }
      }
    }
  }

  Real operator()(int32_t agent, int32_t task) const { return costs_[agent * tasks_ + task]; }

  NearTask relax(const SearchStep& step) const {
    return relax_kernel<Real>()(step, &costs_[step.agent * tasks_],
                                {lengths_.data(), agents_.data()});
  }

 private:
  int64_t tasks_;
  std::vector<Real> costs_;
  mutable std::vector<double> lengths_;
  mutable std::vector<int64_t> agents_;
};

template <class Real>
void match_entry(const OneToOneProblem& problem, int64_t entry) {
  Alone crew;
  Assignment<Real, Alone> assignment(problem, entry, crew);
  assignment.solve(CostTable<Real>(assignment));
}

}  // namespace

template <>
void solve(const OneToOneProblem& problem) {
  const Team team(static_cast<double>(problem.batch * problem.rows * problem.truths));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) { match_entry<decltype(type)>(problem, entry); });
  });
}

}  // namespace roipool::cpu
