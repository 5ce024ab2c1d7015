#include <algorithm>

#include "cpu/planning/read_plan.h"
#include "cpu/pool/pool.h"
#include "cpu/pool/strip_schedule.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/workspaces.h"
#include "cpu/solve.h"

namespace roipool::cpu {
namespace {

template <class Real>
std::vector<Footprint> footprints_of(const PoolProblem& problem) {
  const Regions& regions = problem.regions;
  std::vector<Footprint> footprints(regions.boxes());
  for (int64_t index = 0; index < regions.boxes(); ++index) {
    const PoolBox<Real> box = pool_box<Real>(problem, index);
    const Window window{box.y.cells(0, regions.bins_y), box.x.cells(0, regions.bins_x)};
    if (window.empty()) continue;
    const double reads = static_cast<double>(window.y.size() + regions.bins_y) *
                         static_cast<double>(window.x.size() + regions.bins_x);
    footprints[index] = {0, index / regions.rois * problem.map.images + box.image, window, reads};
  }
  return footprints;
}

template <class T>
void gather_box(const GatherProblem& problem, int64_t box) {
  const Regions& regions = problem.regions;
  const int64_t entry = box / regions.rois;
  const int64_t outer = regions.channels_last ? regions.bins() : regions.channels;
  const int64_t inner = regions.channels_last ? regions.channels : regions.bins();
  int64_t at = box * outer * inner;
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t j = 0; j < inner; ++j, ++at) {
      const int64_t source = argmax_offset(regions, problem.map, entry,
                                           regions.channels_last ? j : i, problem.argmax[at]);
      static_cast<T*>(problem.pooled)[at] =
          source < 0 ? T{} : static_cast<const T*>(problem.features)[source];
    }
  }
}

// The number of runs into which the backward pass splits an entry's cells. More runs mean more
// reading, as each run reads the whole argmax of its channels.
int64_t adjoint_runs(const PoolAdjointProblem& problem, int64_t block, const Team& team) {
  const Regions& regions = problem.regions;
  const int64_t cells = problem.map.images * problem.map.cells();
  const int64_t sum_bytes = cells * block * real_bytes(regions.element);
  const int64_t gradient_bytes = regions.size(problem.map) * element_bytes(regions.element);
  // Use enough runs for a job's sums to stay in cache, as long as the extra reading costs no more
  // than writing the gradient.
  const int64_t affordable = cells / std::max<int64_t>(regions.rois * regions.bins(), 1);
  const int64_t for_cache = std::min(ceil_div(sum_bytes, tuning().tile_bytes / 4), affordable);
  const int64_t for_memory =
      ceil_div(sum_bytes, std::max(8 * tuning().tile_bytes, gradient_bytes / team.size()));
  const int64_t for_threads =
      ceil_div(team.size(), regions.batch * ceil_div(regions.channels, block));
  return std::max({for_cache, for_memory, for_threads});
}

}  // namespace

template <>
void solve(const PoolProblem& problem) {
  const Regions& regions = problem.regions;
  if (regions.size() == 0) return;
  const KeepSubnormals exact_comparisons;
  const std::vector<Footprint> footprints =
      with_real(regions.element, [&](auto type) { return footprints_of<decltype(type)>(problem); });
  const Team team(estimated_nanoseconds(regions, footprints));
  const bool large =
      prepare_result(team, problem.pooled, regions.size() * element_bytes(regions.element));
  if (problem.argmax != nullptr) prepare_result(team, problem.argmax, regions.size() * 4);
  if (problem.narrow_argmax != nullptr)
    prepare_result(team, problem.narrow_argmax, regions.size() * 2);
  const Workspaces spaces(team);
  std::vector<StripSchedule> schedules(team.size());
  const auto pool = pool_kernel(regions.element);
  ReadPlan(regions, {problem.map}, footprints, StripSchedule::max_boxes(problem),
           /*may_roll=*/false, team)
      .run(large, [&](const Job& job, int thread) {
        pool(problem, job, schedules[thread].strips(problem, job), spaces[thread]);
      });
}

template <>
void solve(const GatherProblem& problem) {
  const Regions& regions = problem.regions;
  const Team team(2.0 * static_cast<double>(regions.size()));
  prepare_result(team, problem.pooled, regions.size() * element_bytes(regions.element));
  with_element(regions.element, [&](auto type) {
    team.run(regions.boxes(),
             [&](int64_t box, int /*thread*/) { gather_box<decltype(type)>(problem, box); });
  });
}

// Jobs own disjoint parts of the gradient and add in box order, so any split gives the same bits.
template <>
void solve(const PoolAdjointProblem& problem) {
  const Regions& regions = problem.regions;
  const int64_t size = regions.size(problem.map);
  if (size == 0) return;
  const Team team(static_cast<double>(regions.size()) + 0.3 * static_cast<double>(size));
  const bool large = prepare_result(team, problem.gradient, size * element_bytes(regions.element));

  const int64_t block = std::min<int64_t>(
      regions.channels, regions.channels_last ? tuning().pool_adjoint_channels_last
                                              : tuning().pool_adjoint_channels_first);
  const int64_t blocks = ceil_div(regions.channels, block);
  const int64_t cells = problem.map.images * problem.map.cells();
  const int64_t run_length = ceil_div(cells, adjoint_runs(problem, block, team));
  const int64_t runs = ceil_div(cells, run_length);
  const Workspaces spaces(team);
  const auto pool_adjoint = pool_adjoint_kernel(regions.element);
  team.run(regions.batch * runs * blocks, [&](int64_t index, int thread) {
    const int64_t channel = index % blocks * block;
    const int64_t cell = index / blocks % runs * run_length;
    const PoolAdjointJob job{
        index / blocks / runs,
        {static_cast<int32_t>(cell), static_cast<int32_t>(std::min(cell + run_length, cells))},
        channel,
        static_cast<int32_t>(std::min(block, regions.channels - channel)),
        large};
    pool_adjoint(problem, job, spaces[thread]);
  });
}

}  // namespace roipool::cpu
