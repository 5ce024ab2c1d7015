// The assignment problem, by shortest augmenting paths (Jonker and Volgenant 1987, in the form of
// Crouse 2016, "On implementing 2D rectangular assignment algorithms").
//
// Rows and truths that are allowed no partner are left out. Of the rest, the smaller side are the
// agents, and the other side the tasks. Agents join one at a time. A newcomer takes a task; if that
// task has an owner, the owner moves to another task, and so on until a free task is taken.
// Dijkstra's search finds the cheapest such chain. The search needs costs that are not negative, so
// each agent and each task has a price. A pair's reduced cost is its cost less the prices of its
// agent and its task. The prices are kept such that no reduced cost is negative and each pair that
// is made has a reduced cost of 0. Such prices also prove that the pairs made so far have the least
// total cost.
//
// A pair whose cost is not finite is forbidden. The search only gives it a very high cost (see
// `Tariff`), so every agent gets a task. Forbidden pairs are dropped at the end. Each step of a
// search settles a new task, so the search ends whatever the costs are.
#pragma once

#include "common/regions.h"
#include "common/workspaces.h"

namespace roipool {

struct OneToOneProblem {
  Element element;
  int64_t batch, rows, truths;
  const void* costs;     // [batch, rows, truths]
  const Boolean* valid;  // [batch, truths]
  int32_t* indices;      // [batch, rows]
  Bytes workspace;
};

// A task that a search might settle next. Of equally near tasks a free task is best, as it ends the
// search. If all costs are equal, each agent's search then takes one step.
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

ROIPOOL_INLINE double unreachable() { return bit_cast<double>(uint64_t{0x7FF} << 52); }

// The range of the finite costs.
struct CostRange {
  double lowest = unreachable();
  double highest = -unreachable();
  double next_highest = -unreachable();  // the highest cost below `highest`

  ROIPOOL_INLINE void take(double cost) {
    lowest = lesser(lowest, cost);
    if (cost <= next_highest || cost == highest) return;
    next_highest = lesser(highest, cost);
    highest = greater(highest, cost);
  }
};

// Turns the given costs into the costs that the search adds up.
//
// Call a cost out of reach if it exceeds all other costs by more than the totals of two matchings
// of those costs can differ. The best matching then has as few pairs of that cost as possible,
// however high the cost is. So a forbidden pair gets a cost that is out of reach. The highest given
// cost may be out of reach too, like a 1e30 that stands for infinity. That cost is lowered to
// `ceiling`, which is still out of reach, so that the small costs are not rounded away in sums.
struct Tariff {
  double scale, ceiling, forbidden;

  ROIPOOL_INLINE static Tariff of(const CostRange& range, int32_t pairs) {
    const auto out_of_reach = [&](double lowest, double highest) {
      const double spread = highest > lowest ? highest - lowest : greater(absolute(highest), 1.0);
      return highest + 2.0 * pairs * spread;
    };
    const double ceiling =
        range.next_highest > range.lowest
            ? lesser(range.highest, out_of_reach(range.lowest, range.next_highest))
            : range.highest;
    // Prices and distances stay under 2^70 times the largest cost.
    const double scale = greater(ceiling, -range.lowest) > 0x1p900 ? 0x1p-100 : 1;
    return {scale, ceiling, out_of_reach(scale * range.lowest, scale * ceiling)};
  }

  // Converts one cost, or a vector of costs.
  template <class Doubles>
  ROIPOOL_INLINE Doubles operator()(Doubles cost) const {
    return cost * 0 == 0 ? scale * lesser(cost, ceiling - Doubles{}) : forbidden - Doubles{};
  }
};

// What `Assignment::relax` works on, when a single thread does the search and takes a vector of
// tasks at a time.
struct SearchStep {
  static constexpr int32_t kLeastTasks = 8;

  bool is_first;
  int32_t agent, tasks;
  double start;
  Tariff tariff;
  const double* task_price;
  const int32_t* owner;
  double* distance;
  int32_t *reached_from, *is_settled;
};

// One batch entry's matching. A Crew is the threads that share the work. Each thread has a `rank()`
// below `kSize`, and looks after every `kSize`th task. All threads call the crew's other functions
// together. `meet()` is a barrier. `nearest(NearTask)` returns the nearest of the threads' tasks.
// `list(count, choose, list)` writes the values `choose(i)` that are not negative, in order, and
// returns their number.
template <class Real, class Crew>
class Assignment {
 public:
  ROIPOOL_INLINE Assignment(const OneToOneProblem& problem, int64_t entry, Crew& crew)
      : problem_(problem), entry_(entry), crew_(crew) {
    const int64_t items = problem.rows + problem.truths;
    distance_ = static_cast<double*>(problem.workspace.data) + entry * (problem.workspace.size / 8);
    task_price_ = distance_ + items;
    owner_ = reinterpret_cast<int32_t*>(task_price_ + items);
    reached_from_ = owner_ + items;
    is_settled_ = reached_from_ + items;
    truths_ = is_settled_ + items;
    rows_ = truths_ + problem.truths;
    choose_agents_and_tasks();
    // There are no more agents and tasks together than `items`, so the agents' two arrays fit
    // behind the tasks' prices and owners.
    agent_price_ = task_price_ + tasks_;
    task_of_ = owner_ + tasks_;
  }

  ROIPOOL_INLINE int32_t agents() const { return agents_; }
  ROIPOOL_INLINE int32_t tasks() const { return tasks_; }

  ROIPOOL_INLINE Real given_cost(int32_t agent, int32_t task) const {
    return truths_are_agents_ ? cost_at(rows_[task], truths_[agent])
                              : cost_at(rows_[agent], truths_[task]);
  }

  // `cost(agent, task)` equals `given_cost`, and may be faster.
  template <class Costs>
  ROIPOOL_INLINE void solve(const Costs& cost) {
    for_own(tasks_, [&](int32_t task) {
      task_price_[task] = 0;
      owner_[task] = -1;
    });
    for_own(agents_, [&](int32_t agent) {
      agent_price_[agent] = 0;
      task_of_[agent] = -1;
    });
    crew_.meet();
    for (int32_t agent = 0; agent < agents_; ++agent) {
      const NearTask end = search(cost, agent);
      reprice(agent, end.distance);
      crew_.meet();
      if (Crew::rank() == 0) hand_on_tasks(end.task());
      crew_.meet();
    }
    write_indices();
  }

 private:
  template <class Body>
  ROIPOOL_INLINE static void for_own(int32_t count, const Body& body) {
    ROIPOOL_NO_UNROLL
    for (int64_t i = Crew::rank(); i < count; i += Crew::kSize) body(static_cast<int32_t>(i));
  }

  ROIPOOL_INLINE Real cost_at(int64_t row, int64_t truth) const {
    const auto* const costs = static_cast<const Real*>(problem_.costs);
    return costs[(entry_ * problem_.rows + row) * problem_.truths + truth];
  }

  // Lists the rows and the valid truths that have a finite cost, and finds the tariff.
  ROIPOOL_INLINE void choose_agents_and_tasks() {
    const Boolean* const valid = problem_.valid + entry_ * problem_.truths;
    int32_t* const valid_truths = reached_from_;  // borrowed, as no search has begun yet
    const int32_t valid_count = crew_.list(
        problem_.truths, [&](int32_t i) { return is_true(valid[i]) ? i : -1; }, valid_truths);
    CostRange range;
    const auto row_if_allowed = [&](int32_t row) {
      bool is_allowed = false;
      for (int32_t i = 0; i < valid_count; ++i) {
        const Real cost = cost_at(row, valid_truths[i]);
        if (!is_finite(cost)) continue;
        range.take(cost);
        is_allowed = true;
      }
      problem_.indices[entry_ * problem_.rows + row] = -1;
      return is_allowed ? row : -1;
    };
    const int32_t rows = crew_.list(problem_.rows, row_if_allowed, rows_);
    const auto truth_if_allowed = [&](int32_t place) {
      for (int32_t i = 0; i < rows; ++i) {
        if (is_finite(cost_at(rows_[i], valid_truths[place]))) return valid_truths[place];
      }
      return -1;
    };
    const int32_t truths = crew_.list(valid_count, truth_if_allowed, truths_);
    truths_are_agents_ = truths <= rows;
    agents_ = lesser(truths, rows);
    tasks_ = greater(truths, rows);
    tariff_ = Tariff::of(range_of_crew(range), agents_);
  }

  ROIPOOL_INLINE CostRange range_of_crew(const CostRange& own) {
    const auto least = [&](double value) { return crew_.nearest({value, 0}).distance; };
    const double highest = -least(-own.highest);
    return {least(own.lowest), highest,
            -least(own.highest < highest ? -own.highest : -own.next_highest)};
  }

  // Returns the free task at the end of the newcomer's cheapest chain.
  template <class Costs>
  ROIPOOL_INLINE NearTask search(const Costs& cost, int32_t newcomer) {
    NearTask last = crew_.nearest(relax<true>(cost, newcomer, 0));
    while (last.is_owned()) {
      if (last.task() % Crew::kSize == Crew::rank()) is_settled_[last.task()] = 1;
      last = crew_.nearest(relax<false>(cost, owner_[last.task()], last.distance));
    }
    return last;
  }

  // Offers each unsettled task the way through an agent that is `length` away, and returns the
  // nearest of this thread's tasks. The first step of a search also forgets the search before it.
  template <bool kIsFirst, class Costs>
  ROIPOOL_INLINE NearTask relax(const Costs& cost, int32_t agent, double length) {
    const double start = length - agent_price_[agent];
    if constexpr (Crew::kSize == 1) {
      if (tasks_ >= SearchStep::kLeastTasks) {
        return cost.relax({kIsFirst, agent, tasks_, start, tariff_, task_price_, owner_, distance_,
                           reached_from_, is_settled_});
      }
    }
    NearTask best{unreachable(), 0};
    for_own(tasks_, [&](int32_t task) {
      if (!kIsFirst && is_settled_[task] != 0) return;
      const double via_agent = start + tariff_(double{cost(agent, task)}) - task_price_[task];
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

  // Changes the prices so that the reduced costs along the chain become 0, and no reduced cost
  // becomes negative.
  ROIPOOL_INLINE void reprice(int32_t newcomer, double length) {
    for_own(tasks_, [&](int32_t task) {
      if (is_settled_[task] == 0) return;
      task_price_[task] -= length - distance_[task];
      agent_price_[owner_[task]] += length - distance_[task];
    });
    if (Crew::rank() == 0) agent_price_[newcomer] = length;
  }

  // Walks the chain back from its end, and gives each agent on the chain its new task. The newcomer
  // had no task, which ends the walk.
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
    for_own(agents_, [&](int32_t agent) {
      const int32_t task = task_of_[agent];
      if (!is_finite(given_cost(agent, task))) return;
      const int32_t row = rows_[truths_are_agents_ ? task : agent];
      problem_.indices[entry_ * problem_.rows + row] = truths_[truths_are_agents_ ? agent : task];
    });
  }

  const OneToOneProblem& problem_;
  int64_t entry_;
  Crew& crew_;
  Tariff tariff_{};
  bool truths_are_agents_ = true;
  int32_t agents_ = 0, tasks_ = 0;
  double *distance_, *task_price_, *agent_price_ = nullptr;
  int32_t *owner_, *reached_from_, *is_settled_, *truths_, *rows_, *task_of_ = nullptr;
};

}  // namespace roipool
