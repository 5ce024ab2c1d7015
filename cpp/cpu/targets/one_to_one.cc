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
};

template <class Real>
void match_entry(const OneToOneProblem& problem, int64_t entry) {
  Assignment<Alone> assignment(problem, entry);
  int32_t count = 0;
  for (int32_t truth = 0; truth < problem.truths; ++truth) {
    if (is_true(problem.valid[entry * problem.truths + truth]))
      assignment.truths()[count++] = truth;
  }
  assignment.set_truth_count(count);

  // A search reads all of an agent's costs, so they are put side by side.
  const int64_t tasks = assignment.tasks();
  std::vector<Real> costs(assignment.agents() * tasks);
  for (int32_t task = 0; task < tasks; ++task) {
    for (int32_t agent = 0; agent < assignment.agents(); ++agent) {
      costs[agent * tasks + task] =
          static_cast<const Real*>(problem.costs)[assignment.place(agent, task)];
    }
  }
  Alone crew;
  assignment.solve(crew, [table = costs.data(), tasks](int32_t agent, int32_t task) {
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
