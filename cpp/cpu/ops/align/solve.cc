#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/ops/align/kernels.h"
#include "cpu/ops/align/tap_schedule.h"
#include "cpu/planning/read_plan.h"
#include "cpu/runtime/workspaces.h"
#include "cpu/solve.h"

namespace roipool::cpu {
namespace {

template <class Real>
double taps_along(const AlignAxis<Real>& axis, int32_t bins, Range cells) {
  return std::min<double>(2.0 * axis.samples * bins, cells.size() + 2 * bins);
}

template <class Real>
std::vector<Footprint> footprints_of(const AlignProblem& problem) {
  const Regions& regions = problem.regions;
  std::vector<Footprint> footprints(regions.boxes());
  for (int64_t index = 0; index < regions.boxes(); ++index) {
    const AlignBox<Real> box = align_box<Real>(problem, index);
    const Window window{box.y.cells(regions.bins_y), box.x.cells(regions.bins_x)};
    if (window.empty()) continue;
    footprints[index] = {
        box.level, box.image, window,
        taps_along(box.y, regions.bins_y, window.y) * taps_along(box.x, regions.bins_x, window.x)};
  }
  return footprints;
}

template <class Real>
void align(const AlignProblem& problem) {
  const Regions& regions = problem.regions;
  const std::vector<Footprint> footprints = footprints_of<Real>(problem);
  const Team team(estimated_nanoseconds(regions, footprints));
  const bool large =
      prepare_result(team, problem.pooled, regions.size() * element_bytes(regions.element));
  const Workspaces spaces(team);
  std::vector<TapSchedule<Real>> schedules(team.size());
  if (regions.channels <= kFewChannels && tuning().forced_access == 0) {
    const std::vector<int64_t> order = order_by_place(footprints);
    const int64_t share = ceil_div(regions.boxes(), int64_t{8} * team.size());
    return team.run(ceil_div(regions.boxes(), share), [&](int64_t task, int thread) {
      Job job{};
      job.window = {{0, kMaxMapSide}, {0, kMaxMapSide}};
      job.boxes = &order[task * share];
      job.box_count = std::min(share, regions.boxes() - task * share);
      schedules[thread].for_lists(problem, job, task, [&](const TapList& list) {
        align_rows_kernel()(problem, list, spaces[thread]);
      });
    });
  }
  std::vector<MapShape> maps(problem.level_count);
  for (int32_t i = 0; i < problem.level_count; ++i) maps[i] = problem.levels[i].map;
  const auto kernel = align_kernel();
  ReadPlan(regions, std::move(maps), footprints, regions.boxes(), team)
      .run(large, [&](const Job& job, int thread) {
        schedules[thread].for_lists(problem, job, job.boxes[0], [&](const TapList& list) {
          kernel(problem, job, list, spaces[thread]);
        });
      });
}

// Cuts every image of one level into windows whose sums stay in cache.
class Tiling {
 public:
  Tiling(const Regions& regions, const MapShape& map, int64_t block, const Team& team) : map_(map) {
    const int64_t images = regions.batch * map.images;
    const int64_t cells =
        std::max<int64_t>(tuning().tile_bytes / 2 / (block * real_bytes(regions.element)), 1);
    const int64_t for_threads = ceil_div(tuning().jobs_per_thread * team.size(),
                                         images * ceil_div(regions.channels, block));
    across_ = ceil_div(map.width, cells);
    width_ = ceil_div(map.width, across_);
    height_ = ceil_div(map.height, std::max(ceil_div(map.height, cells / width_), for_threads));
    down_ = ceil_div(map.height, height_);
    count_ = images * down_ * across_;
  }

  int64_t count() const { return count_; }
  int64_t image(int64_t index) const { return index / (down_ * across_); }
  Window window(int64_t index) const {
    return {part(index / across_ % down_, height_, map_.height),
            part(index % across_, width_, map_.width)};
  }

 private:
  static Range part(int64_t index, int64_t size, int32_t length) {
    return {static_cast<int32_t>(index * size),
            static_cast<int32_t>(std::min<int64_t>((index + 1) * size, length))};
  }

  MapShape map_;
  int64_t height_, width_, down_, across_, count_;
};

// Jobs own disjoint parts of the gradient and add boxes in one fixed order, so any split gives
// the same bits.
template <class Real>
class Adjoint {
 public:
  explicit Adjoint(const AlignProblem& problem)
      : problem_(problem),
        footprints_(footprints_of<Real>(problem)),
        order_(order_by_place(footprints_)),
        team_(2 * estimated_nanoseconds(problem.regions, footprints_) + 0.3 * gradient_size()),
        spaces_(team_),
        threads_(team_.size()) {}

  void write_level(int32_t level) {
    const Regions& regions = problem_.regions;
    const MapShape& map = problem_.levels[level].map;
    if (regions.size(map) == 0) return;
    const bool large = prepare_result(team_, problem_.levels[level].data,
                                      regions.size(map) * element_bytes(regions.element));
    const int64_t block =
        std::min(round_up(regions.channels, lanes_), max_packed_channels(regions) / 2);
    const int64_t blocks = ceil_div(regions.channels, block);
    const Tiling tiling(regions, map, block, team_);
    team_.run(tiling.count() * blocks, [&](int64_t index, int thread) {
      const int64_t tile = index / blocks;
      const int64_t channel = index % blocks * block;
      const auto channels = static_cast<int32_t>(std::min(block, regions.channels - channel));
      run({level, tiling.image(tile), tiling.window(tile), Access::kPacked, nullptr, 0, channel,
           channels, large},
          tile * kMaxLevels + level, thread);
    });
  }

 private:
  struct Thread {
    int64_t key = -1;
    std::vector<int64_t> boxes;
    TapSchedule<Real> taps;
  };

  double gradient_size() const {
    int64_t size = 0;
    for (int32_t i = 0; i < problem_.level_count; ++i)
      size += problem_.regions.size(problem_.levels[i].map);
    return static_cast<double>(size);
  }

  void find_boxes(const Job& job, std::vector<int64_t>& boxes) const {
    const auto place = [&](int64_t box) {
      return std::pair(footprints_[box].level, footprints_[box].image);
    };
    const std::pair wanted(job.level, job.image);
    boxes.clear();
    for (auto box = std::partition_point(order_.begin(), order_.end(),
                                         [&](int64_t i) { return place(i) < wanted; });
         box != order_.end() && place(*box) == wanted; ++box) {
      const Window& window = footprints_[*box].window;
      if (overlap(window.y, job.window.y) && overlap(window.x, job.window.x)) boxes.push_back(*box);
    }
  }

  void run(Job job, int64_t key, int thread) {
    Thread& own = threads_[thread];
    if (std::exchange(own.key, key) != key) find_boxes(job, own.boxes);
    job.boxes = own.boxes.data();
    job.box_count = static_cast<int64_t>(own.boxes.size());
    const int64_t size = job.window.cells() * round_up(job.channels, lanes_);
    Workspace& space = spaces_[thread];
    Real* const sums = space.tile.reserve<Real>(size);
    std::fill_n(sums, size, Real{0});
    own.taps.for_lists(problem_, job, key, [&](const TapList& list) {
      spread_kernel()(problem_, job, list, sums, space);
    });
    write_sums_kernel()(problem_, job, sums);
  }

  const int64_t lanes_ = vector_bytes() / static_cast<int64_t>(sizeof(Real));
  const AlignProblem& problem_;
  const std::vector<Footprint> footprints_;
  const std::vector<int64_t> order_;
  const Team team_;
  const Workspaces spaces_;
  std::vector<Thread> threads_;
};

}  // namespace

template <>
void solve(const AlignProblem& problem) {
  if (problem.regions.size() == 0) return;
  with_real(problem.regions.element, [&](auto type) { align<decltype(type)>(problem); });
}

template <>
void solve(const AlignAdjointProblem& problem) {
  with_real(problem.regions.element, [&](auto type) {
    Adjoint<decltype(type)> adjoint(problem);
    for (int32_t level = 0; level < problem.level_count; ++level) adjoint.write_level(level);
  });
}

}  // namespace roipool::cpu
