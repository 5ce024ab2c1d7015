// The assignment problem, by shortest augmenting paths (Jonker and Volgenant 1987, in the form of
// Crouse 2016, "On implementing 2D rectangular assignment algorithms").
//
// The smaller side, which is the valid truths or the rows, are the agents. The other side are the
// tasks. Agents join one at a time. A newcomer takes a task; if that has an owner, the owner moves
// to another, and so on until a free task is taken. Dijkstra's search finds the cheapest such
// chain. It needs costs that are not negative, so each agent and task has a price, which is taken
// off its costs. The prices are kept such that no reduced cost is negative and each pair that is
// made has a reduced cost of 0. That also proves that the pairs made so far have the least total.
//
// An agent from which no chain leads to a free task stays without one, and no later step could
// change that. Each step of a search settles a new task, so it ends on any costs.
#pragma once

#include "common/regions.h"

namespace roipool {

struct OneToOneProblem {
  // The workspace's bytes for each row and each truth.
  static constexpr int64_t kBytesPerItem = 32;

  Element element;
  int64_t batch, rows, truths;
  const void* costs;     // [batch, rows, truths]
  const Boolean* valid;  // [batch, truths]
  int32_t* indices;      // [batch, rows]
  Bytes workspace;
};

// A task that a search might settle next. Of equally near ones a free one is best, as it ends the
// search: equal costs then take one step for each agent.
struct NearTask {
  static constexpr uint32_t kOwned = 1U << 31;

  double distance;
  uint32_t tag;  // the task, with kOwned if it has an owner

  ROIPOOL_INLINE int32_t task() const { return static_cast<int32_t>(tag & ~kOwned); }
  ROIPOOL_INLINE bool is_owned() const { return (tag & kOwned) != 0; }
  ROIPOOL_INLINE bool is_before(const NearTask& other) const {
    return distance < other.distance || (distance == other.distance && tag < other.tag);
  }
};

// One batch entry's matching. A Crew is the threads that share the work: each has a `rank()` below
// `kSize`, and all call `meet()` and `nearest(NearTask)` together. A thread looks after every
// `kSize`th task.
template <class Crew>
class Assignment {
 public:
  ROIPOOL_INLINE Assignment(const OneToOneProblem& problem, int64_t entry)
      : problem_(problem), entry_(entry) {
    const int64_t items = problem.rows + problem.truths;
    distance_ = static_cast<double*>(problem.workspace.data) + entry * (problem.workspace.size / 8);
    task_price_ = distance_ + items;
    owner_ = reinterpret_cast<int32_t*>(task_price_ + items);
    reached_from_ = owner_ + items;
    is_settled_ = reached_from_ + items;
    truths_ = is_settled_ + items;
  }

  // The caller lists the valid truths here, and then says how many there are.
  ROIPOOL_INLINE int32_t* truths() const { return truths_; }

  ROIPOOL_INLINE void set_truth_count(int32_t count) {
    const auto rows = static_cast<int32_t>(problem_.rows);
    truths_are_agents_ = count <= rows;
    agents_ = lesser(count, rows);
    tasks_ = greater(count, rows);
    // Agents and tasks together are no more than the items, so they share two of the arrays.
    agent_price_ = task_price_ + tasks_;
    task_of_ = owner_ + tasks_;
  }

  ROIPOOL_INLINE int32_t agents() const { return agents_; }
  ROIPOOL_INLINE int32_t tasks() const { return tasks_; }

  // Where a pair's cost is in the problem's array.
  ROIPOOL_INLINE int64_t place(int32_t agent, int32_t task) const {
    const int64_t row = truths_are_agents_ ? task : agent;
    return (entry_ * problem_.rows + row) * problem_.truths +
           truths_[truths_are_agents_ ? agent : task];
  }

  // `cost(agent, task)` reads the costs.
  template <class Costs>
  ROIPOOL_INLINE void solve(Crew& crew, const Costs& cost) {
    for_own(tasks_, [&](int32_t task) {
      task_price_[task] = 0;
      owner_[task] = -1;
    });
    for_own(agents_, [&](int32_t agent) {
      agent_price_[agent] = 0;
      task_of_[agent] = -1;
    });
    crew.meet();
    for (int32_t agent = 0; agent < agents_; ++agent) {
      const NearTask end = search(crew, cost, agent);
      if (end.distance == unreachable()) continue;
      reprice(agent, end.distance);
      crew.meet();
      if (Crew::rank() == 0) hand_on_tasks(end.task());
      crew.meet();
    }
    write_indices();
  }

 private:
  // Prices and distances stay under 2^35 times the largest cost, so with this no sum overflows.
  static constexpr double kScale = 0x1p-40;

  ROIPOOL_INLINE static double unreachable() { return bit_cast<double>(uint64_t{0x7FF} << 52); }

  template <class Body>
  ROIPOOL_INLINE static void for_own(int32_t count, const Body& body) {
    ROIPOOL_NO_UNROLL
    for (int64_t i = Crew::rank(); i < count; i += Crew::kSize) body(static_cast<int32_t>(i));
  }

  // The free task at the end of the newcomer's cheapest chain.
  template <class Costs>
  ROIPOOL_INLINE NearTask search(Crew& crew, const Costs& cost, int32_t newcomer) {
    NearTask last = crew.nearest(relax<true>(cost, newcomer, 0));
    while (last.is_owned()) {
      if (last.task() % Crew::kSize == Crew::rank()) is_settled_[last.task()] = 1;
      last = crew.nearest(relax<false>(cost, owner_[last.task()], last.distance));
    }
    return last;
  }

  // Offers each unsettled task the way through an agent that is `length` away, and returns this
  // thread's nearest. The first step of a search also forgets the search before it.
  template <bool kIsFirst, class Costs>
  ROIPOOL_INLINE NearTask relax(const Costs& cost, int32_t agent, double length) {
    const double start = length - agent_price_[agent];
    NearTask best{unreachable(), 0};
    for_own(tasks_, [&](int32_t task) {
      if (!kIsFirst && is_settled_[task] != 0) return;
      const double given = cost(agent, task);
      const double via_agent =
          is_finite(given) ? start + kScale * given - task_price_[task] : unreachable();
      double distance = kIsFirst ? unreachable() : distance_[task];
      if (kIsFirst) is_settled_[task] = 0;
      if (kIsFirst || via_agent < distance) {
        distance_[task] = distance = via_agent;
        reached_from_[task] = agent;
      }
      if (distance > best.distance) return;
      const NearTask own{distance, task | (owner_[task] < 0 ? 0 : NearTask::kOwned)};
      if (own.is_before(best)) best = own;
    });
    return best;
  }

  // Brings the reduced costs along the chain down to 0, and makes none negative.
  ROIPOOL_INLINE void reprice(int32_t newcomer, double length) {
    for_own(tasks_, [&](int32_t task) {
      if (is_settled_[task] == 0) return;
      task_price_[task] -= length - distance_[task];
      agent_price_[owner_[task]] += length - distance_[task];
    });
    if (Crew::rank() == 0) agent_price_[newcomer] = length;
  }

  // Walks the chain back from its end. The newcomer had no task, which ends the walk.
  ROIPOOL_INLINE void hand_on_tasks(int32_t task) {
    while (task >= 0) {
      const int32_t agent = reached_from_[task];
      const int32_t given_up = task_of_[agent];
      owner_[task] = agent;
      task_of_[agent] = task;
      task = given_up;
    }
  }

  ROIPOOL_INLINE void write_indices() const {
    for_own(static_cast<int32_t>(problem_.rows), [&](int32_t row) {
      const int32_t partner = truths_are_agents_ ? owner_[row] : task_of_[row];
      problem_.indices[entry_ * problem_.rows + row] = partner < 0 ? -1 : truths_[partner];
    });
  }

  const OneToOneProblem& problem_;
  int64_t entry_;
  bool truths_are_agents_ = true;
  int32_t agents_ = 0, tasks_ = 0;
  double *distance_, *task_price_, *agent_price_ = nullptr;
  int32_t *owner_, *reached_from_, *is_settled_, *truths_, *task_of_ = nullptr;
};

}  // namespace roipool
