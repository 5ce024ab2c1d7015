#include "cpu/sampling/gradient_plan.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/workspaces.h"

namespace roipool::cpu {
namespace {

// Cuts every image of one level into windows whose sums stay in cache.
class Tiling {
 public:
  Tiling(const Regions& regions, const MapShape& map, int64_t block, const Team& team) : map_(map) {
    const int64_t images = regions.batch * map.images;
    const int64_t cells = std::max<int64_t>(
        tuning().sum_bytes / (block * regions.depth * real_bytes(regions.element)), 1);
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

// The boxes that reach a thread's latest window.
struct NearBoxes {
  int64_t key = -1;
  std::vector<int64_t> boxes;

  void find(const GradientJob& job, const std::vector<Footprint>& footprints,
            const std::vector<int64_t>& order) {
    if (std::exchange(key, job.key) == job.key) return;
    const auto place = [&](int64_t box) {
      return std::pair(footprints[box].level, footprints[box].image);
    };
    const std::pair wanted(job.level, job.image);
    boxes.clear();
    for (auto box = std::partition_point(order.begin(), order.end(),
                                         [&](int64_t i) { return place(i) < wanted; });
         box != order.end() && place(*box) == wanted; ++box) {
      if (overlap(footprints[*box].window, job.window)) boxes.push_back(*box);
    }
  }
};

}  // namespace

SumCells wide_cells(const Regions& regions) {
  const int64_t lanes = vector_bytes(regions.element) / real_bytes(regions.element);
  const int64_t most =
      regions.channels_last ? tuning().gradient_channels_last : tuning().gradient_channels_first;
  return {regions.depth > 1 ? lanes : std::min(round_up(regions.channels, lanes), most), lanes};
}

Team gradient_team(const AlignProblem& problem, const std::vector<Footprint>& footprints) {
  int64_t size = 0;
  for (int32_t i = 0; i < problem.level_count; ++i)
    size += problem.regions.size(problem.levels[i].map);
  return Team(2 * estimated_nanoseconds(problem.regions, footprints) +
              0.3 * static_cast<double>(size));
}

void for_gradient_jobs(const AlignProblem& problem, SumCells cells,
                       const std::vector<Footprint>& footprints, const Team& team,
                       const std::function<void(const GradientJob&, int, Workspace&)>& body) {
  const Regions& regions = problem.regions;
  const std::vector<int64_t> order = order_by_place(footprints);
  const Workspaces spaces(team);
  std::vector<NearBoxes> near(team.size());
  const int64_t real = real_bytes(regions.element);
  const int64_t block = cells.channels;
  const int64_t lanes = cells.lanes;
  for (int32_t level = 0; level < problem.level_count; ++level) {
    const MapShape& map = problem.levels[level].map;
    if (regions.size(map) == 0) continue;
    const bool large = prepare_result(team, problem.levels[level].data,
                                      regions.size(map) * element_bytes(regions.element));
    const int64_t blocks = ceil_div(regions.channels, block);
    const Tiling tiling(regions, map, round_up(block, lanes), team);
    team.run(tiling.count() * blocks, [&](int64_t index, int thread) {
      const int64_t tile = index / blocks;
      const int64_t channel = index % blocks * block;
      const auto channels = static_cast<int32_t>(std::min(block, regions.channels - channel));
      GradientJob job{{level, tiling.image(tile), tiling.window(tile), Access::kPacked, nullptr, 0,
                       channel, channels, large},
                      tile * kMaxLevels + level,
                      nullptr};
      near[thread].find(job, footprints, order);
      job.boxes = near[thread].boxes.data();
      job.box_count = static_cast<int64_t>(near[thread].boxes.size());
      const int64_t bytes = job.window.cells() * round_up(channels, lanes) * regions.depth * real;
      job.sums = std::memset(spaces[thread].tile.reserve_bytes(bytes), 0, bytes);
      body(job, thread, spaces[thread]);
    });
  }
}

}  // namespace roipool::cpu
