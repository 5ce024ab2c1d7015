// The forward and backward passes of every Sampling: align, its rotated and position-sensitive
// forms, and box gradients differ only in their geometry.
#pragma once

#include <algorithm>

#include "cpu/runtime/workspaces.h"
#include "cpu/sampling/gradient_plan.h"
#include "cpu/sampling/tap_schedule.h"

namespace roipool::cpu {

template <class Sampling, class Real>
std::vector<Footprint> footprints_of(const AlignProblem& problem) {
  const Regions& regions = problem.regions;
  std::vector<Footprint> footprints(regions.boxes());
  for (int64_t index = 0; index < regions.boxes(); ++index) {
    const auto box = Sampling::template box<Real>(problem, index);
    const Window window = box.window(regions);
    if (!window.empty())
      footprints[index] = {box.level, box.image, window, box.reads(regions, window)};
  }
  return footprints;
}

// A pass that reads the levels.
template <class Sampling, class Real, class Weight = Real>
class ReadingPass {
 public:
  explicit ReadingPass(const AlignProblem& problem)
      : problem_(problem),
        footprints_(footprints_of<Sampling, Real>(problem)),
        team_(estimated_nanoseconds(problem.regions, footprints_)),
        spaces_(team_),
        schedules_(team_.size()) {}

  ReadingPass& writing_pooled() {
    const Regions& regions = problem_.regions;
    is_large_ =
        prepare_result(team_, problem_.pooled, regions.size() * element_bytes(regions.element));
    return *this;
  }

  // Calls body(job, workspace).
  template <class Body>
  void for_jobs(const Body& body) {
    run_plan([&](const Job& job, int thread) { body(job, spaces_[thread]); });
  }

  // Calls body(job, taps of some of its boxes, workspace).
  template <class Body>
  void for_lists(const Body& body) {
    run_plan([&](const Job& job, int thread) { list(job, thread, body); });
  }

  // Like `for_lists`, but for runs of boxes of any levels and images, with all their channels.
  template <class Body>
  void for_lists_of_whole_boxes(const Body& body) {
    const std::vector<int64_t> order = order_by_place(footprints_);
    const int64_t boxes = problem_.regions.boxes();
    const int64_t share = ceil_div(boxes, int64_t{8} * team_.size());
    team_.run(ceil_div(boxes, share), [&](int64_t task, int thread) {
      const Window any_map{{0, kMaxMapSide}, {0, kMaxMapSide}};
      const int64_t count = std::min(share, boxes - task * share);
      const Job job{0, 0, any_map, Access::kInPlace, &order[task * share], count, 0, 0, is_large_};
      list(job, thread, body);
    });
  }

 private:
  void run_plan(const std::function<void(const Job&, int)>& body) const {
    std::vector<MapShape> maps(problem_.level_count);
    for (int32_t i = 0; i < problem_.level_count; ++i) maps[i] = problem_.levels[i].map;
    ReadPlan(problem_.regions, std::move(maps), footprints_, problem_.regions.boxes(),
             /*may_roll=*/true, team_)
        .run(is_large_, body);
  }

  template <class Body>
  void list(const Job& job, int thread, const Body& body) {
    schedules_[thread].for_lists(problem_, job, job.boxes[0],
                                 [&](const TapList& taps) { body(job, taps, spaces_[thread]); });
  }

  const AlignProblem& problem_;
  const std::vector<Footprint> footprints_;
  const Team team_;
  const Workspaces spaces_;
  std::vector<TapSchedule<Sampling, Real, Weight>> schedules_;
  bool is_large_ = false;
};

template <class Sampling>
void sum_taps(const AlignProblem& problem) {
  if (problem.regions.size() == 0) return;
  with_real(problem.regions.element, [&](auto type) {
    ReadingPass<Sampling, decltype(type)> pass(problem);
    pass.writing_pooled().for_lists([&](const Job& job, const TapList& list, Workspace& space) {
      align_kernel(problem.regions.element)(problem, job, list, space);
    });
  });
}

// `add` adds a list's cotangents to a job's sums, and `write` stores the sums.
template <class Sampling, class Add, class Write>
void adjoint_of_taps(const AlignProblem& problem, SumCells cells, Add* add, Write* write) {
  with_real(problem.regions.element, [&](auto type) {
    using Real = decltype(type);
    const std::vector<Footprint> footprints = footprints_of<Sampling, Real>(problem);
    const Team team = gradient_team(problem, footprints);
    std::vector<TapSchedule<Sampling, Real>> schedules(team.size());
    for_gradient_jobs(problem, cells, footprints, team,
                      [&](const GradientJob& job, int thread, Workspace& space) {
                        schedules[thread].for_lists(
                            problem, job, job.key,
                            [&](const TapList& list) { add(problem, job, list, job.sums, space); });
                        write(problem, job, job.sums);
                      });
  });
}

template <class Sampling>
void adjoint_of_taps(const AlignProblem& problem) {
  const Element element = problem.regions.element;
  adjoint_of_taps<Sampling>(problem, wide_cells(problem.regions), align_adjoint_kernel(element),
                            write_sums_kernel(element));
}

}  // namespace roipool::cpu
