// One-to-one matching: a thread takes a whole problem.
#include "cpu/solve.h"

#include <vector>

#include "common/targets/one_to_one.h"
#include "cpu/runtime/team.h"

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

template <class Real>
void match_entry(const OneToOneProblem& problem, int64_t entry) {
  Alone crew;
  Assignment<Real, Alone> assignment(problem, entry, crew);

  // A search reads all of an agent's costs, so they are put side by side.
  const int64_t tasks = assignment.tasks();
  std::vector<Real> costs(assignment.agents() * tasks);
  for (int32_t task = 0; task < tasks; ++task) {
    for (int32_t agent = 0; agent < assignment.agents(); ++agent) {
      costs[agent * tasks + task] = assignment.given_cost(agent, task);
    }
  }
  assignment.solve([table = costs.data(), tasks](int32_t agent, int32_t task) {
    return table[agent * tasks + task];
  });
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
