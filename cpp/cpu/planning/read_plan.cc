// How a forward pass is cut into jobs.
//
// A job is some boxes of one image, and a block of channels. It can read the map in place, or first
// copy the window around its boxes into a compact channels-last tile. That copy costs a pass over
// the window, but every read of the tile then comes from the cache. So for each image the plan
// chooses:
//
// - In place, if the map is channels last and its boxes read each cell only a few times.
// - Packed, if they read it often, and always in NCHW, where a vector of channels is not adjacent.
// - One channel at a time, if not even a tile of a single vector's width would fit.
//
// A tile must fit a budget of bytes. The plan first halves its channels, down to a floor, and only
// then cuts the boxes, which are sorted from the top down, into runs with smaller windows.
#include "cpu/planning/read_plan.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/tuning.h"

namespace roipool::cpu {
namespace {

constexpr int64_t kAnySize = std::numeric_limits<int64_t>::max();
constexpr double kAnyReads = std::numeric_limits<double>::infinity();

Window bounding(const Window& a, const Window& b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {hull(a.y, b.y), hull(a.x, b.x)};
}

double reads_and_writes(const Regions& regions, const Footprint& footprint) {
  return footprint.reads + 4.0 * static_cast<double>(regions.bins());
}

}  // namespace

double estimated_nanoseconds(const Regions& regions, const std::vector<Footprint>& footprints) {
  double cells = 0;
  for (const Footprint& footprint : footprints) cells += reads_and_writes(regions, footprint);
  return cells * (1 + 0.06 * static_cast<double>(regions.channels));
}

std::vector<int64_t> order_by_place(const std::vector<Footprint>& footprints) {
  std::vector<int64_t> order(footprints.size());
  std::iota(order.begin(), order.end(), 0);
  const auto place = [&](int64_t box) {
    const Footprint& footprint = footprints[box];
    return std::tuple(footprint.level, footprint.image, footprint.window.y.begin, box);
  };
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return place(a) < place(b); });
  return order;
}

ReadPlan::ReadPlan(const Regions& regions, std::vector<MapShape> maps,
                   const std::vector<Footprint>& footprints, int64_t max_job_boxes, bool may_roll,
                   const Team& team)
    : regions_(regions),
      maps_(std::move(maps)),
      footprints_(footprints),
      max_job_boxes_(max_job_boxes),
      may_roll_(may_roll && regions.depth == 1),
      team_(team),
      lanes_(vector_bytes(regions.element) / real_bytes(regions.element)),
      order_(order_by_place(footprints)) {
  for (const Footprint& footprint : footprints) {
    total_reads_ += reads_and_writes(regions, footprint);
  }
  for (int64_t begin = 0; begin < regions.boxes();) {
    const Group image = group(begin, regions.boxes(), kAnySize, kAnyReads);
    if (tuning().forced_access == static_cast<int>(Access::kScalar)) {
      add_jobs(image, Access::kScalar, tuning().min_packed_channels);
    } else if (regions.depth > 1) {
      add_position_sensitive(image);
    } else if (worth_packing(image)) {
      add_packed(image);
    } else {
      add_in_place(image);
    }
    begin = image.end;
  }
}

// The longest run of boxes from `begin` that stays in one image and within the limits. The run has
// at least one box.
ReadPlan::Group ReadPlan::group(int64_t begin, int64_t end, int64_t max_cells,
                                double max_reads) const {
  end = std::min(end, begin + max_job_boxes_);
  Group run{begin, begin, {}, 0, 0, 0};
  for (; run.end < end && run.reads < max_reads; ++run.end) {
    const Footprint& next = at(run.end);
    const Window window = bounding(run.window, next.window);
    if (next.level != at(begin).level || next.image != at(begin).image) break;
    const int32_t tallest = std::max(run.tallest, next.window.y.size());
    if (run.end > begin && tile_cells(window, tallest) > max_cells) break;
    run.tallest = tallest;
    run.window = window;
    run.reads += reads_and_writes(regions_, next);
    run.box_cells += static_cast<double>(next.window.cells());
  }
  return run;
}

// A tile that rolls down the map holds only as many rows as its tallest box.
int64_t ReadPlan::tile_cells(const Window& window, int32_t tallest) const {
  return may_roll_ ? int64_t{tallest} * window.x.size() : window.cells();
}

// The reads after which a job takes no more boxes. Boxes in one job share a tile and the cache, so
// the boxes are split only when there would be too few jobs for the threads.
double ReadPlan::share_of_reads(int64_t block) const {
  if (team_.size() == 1) return kAnyReads;
  const auto blocks = static_cast<double>(ceil_div(regions_.channels, block));
  return 1.25 * total_reads_ * blocks / (tuning().jobs_per_thread * team_.size());
}

bool ReadPlan::worth_packing(const Group& image) const {
  if (!regions_.channels_last) return true;
  if (const int forced = tuning().forced_access) return forced == static_cast<int>(Access::kPacked);
  // If the window is too large for a tile of many channels, it needs many tiles of few channels,
  // and the boxes' geometry would be computed again for each tile.
  const int64_t wide_tile_bytes =
      image.window.cells() * max_packed_channels(regions_) / 2 * real_bytes(regions_.element);
  if (wide_tile_bytes > tuning().tile_bytes) return false;
  // With few channels the map is as compact as a tile already.
  return regions_.channels > max_packed_channels(regions_) &&
         image.box_cells >
             tuning().reads_that_repay_packing * static_cast<double>(image.window.cells());
}

// Whole vectors read past a cell's last channel, which is harmless except at the array's end.
// A job may read anywhere in the window around its boxes, so a box counts as whole rows.
bool ReadPlan::overruns_array(const Footprint& footprint) const {
  if (footprint.window.empty()) return false;
  const MapShape& map = maps_[footprint.level];
  const int64_t last_cell =
      footprint.image * map.cells() + int64_t{footprint.window.y.end} * map.width - 1;
  return last_cell * regions_.channels + round_up(regions_.channels, lanes_) > regions_.size(map);
}

void ReadPlan::add_in_place(const Group& image) {
  const int64_t safe_end =
      std::stable_partition(order_.begin() + image.begin, order_.begin() + image.end,
                            [&](int64_t box) { return !overruns_array(footprints_[box]); }) -
      order_.begin();
  const double share = share_of_reads(tuning().in_place_channels);
  for (int64_t begin = image.begin; begin < safe_end;) {
    const Group boxes = group(begin, safe_end, kAnySize, share);
    add_jobs(boxes, Access::kInPlace, tuning().in_place_channels);
    begin = boxes.end;
  }
  if (safe_end < image.end) add_packed(group(safe_end, image.end, kAnySize, kAnyReads));
}

// The most channels with which one tile holds all these boxes, but halving stops at
// `min_packed_channels`.
int64_t ReadPlan::packed_channels(const Group& boxes) const {
  const int64_t channel_bytes =
      tile_cells(boxes.window, boxes.tallest) * real_bytes(regions_.element);
  int64_t block = max_packed_channels(regions_);
  while (block > tuning().min_packed_channels && channel_bytes * block > tuning().tile_bytes) {
    block /= 2;
  }
  return std::min(block, round_up(regions_.channels, lanes_));
}

// A single box cannot be cut, so its tile may pass the budget. A tile far beyond the budget gets
// only one vector of channels. If that is still too large, the box is read one channel at a time.
void ReadPlan::add_tile(const Group& boxes, int64_t block) {
  const int64_t most = tuning().oversize_tiles * tuning().tile_bytes;
  const int64_t channel_bytes =
      tile_cells(boxes.window, boxes.tallest) * real_bytes(regions_.element);
  if (channel_bytes * block <= most) {
    add_jobs(boxes, Access::kPacked, block);
  } else {
    add_jobs(boxes, channel_bytes * lanes_ <= most ? Access::kPacked : Access::kScalar, lanes_);
  }
}

void ReadPlan::add_packed(const Group& boxes) {
  const int64_t block = packed_channels(boxes);
  const int64_t most_cells = tuning().tile_bytes / (block * real_bytes(regions_.element));
  const double share = share_of_reads(block);
  for (int64_t begin = boxes.begin; begin < boxes.end;) {
    const Group part = group(begin, boxes.end, most_cells, share);
    // Boxes that cover under half of their common window are better off with a tile each.
    if (part.box_cells * 2 >= static_cast<double>(part.window.cells())) {
      add_tile(part, block);
    } else {
      for (int64_t box = begin; box < part.end; ++box) {
        add_tile(group(box, box + 1, kAnySize, kAnyReads), block);
      }
    }
    begin = part.end;
  }
}

// Where each bin has its own channels, the channels that one bin reads are never adjacent in the
// map. Reading them as a vector needs a packed tile.
void ReadPlan::add_position_sensitive(const Group& image) {
  const int64_t most_cells = tuning().oversize_tiles * tuning().tile_bytes /
                             (vector_bytes(regions_.element) * regions_.depth);
  for (int64_t begin = image.begin; begin < image.end;) {
    const Group part = group(begin, image.end, most_cells, share_of_reads(lanes_));
    const auto elements =
        static_cast<double>(part.window.cells()) * static_cast<double>(regions_.depth);
    const bool repays =
        tuning().forced_access != 0 || part.reads * tuning().scalar_read_cost > elements;
    add_jobs(part, repays && part.window.cells() <= most_cells ? Access::kPacked : Access::kScalar,
             lanes_);
    begin = part.end;
  }
}

void ReadPlan::add_jobs(const Group& boxes, Access access, int64_t block) {
  const Footprint& first = at(boxes.begin);
  const bool rolls =
      may_roll_ && access == Access::kPacked &&
      boxes.window.cells() * block * real_bytes(regions_.element) > tuning().still_tile_bytes;
  first_jobs_.push_back({first.level, first.image, boxes.window, access, &order_[boxes.begin],
                         boxes.end - boxes.begin, 0, static_cast<int32_t>(block), false,
                         rolls ? boxes.tallest : 0, footprints_.data()});
  job_ends_.push_back((job_ends_.empty() ? 0 : job_ends_.back()) +
                      ceil_div(regions_.channels, block));
}

void ReadPlan::run(bool bypass_cache, const std::function<void(const Job&, int)>& body) const {
  team_.run(job_ends_.back(), [&](int64_t index, int thread) {
    const auto end = std::upper_bound(job_ends_.begin(), job_ends_.end(), index);
    Job next = first_jobs_[end - job_ends_.begin()];
    next.first_channel = (index - (end == job_ends_.begin() ? 0 : end[-1])) * next.channels;
    next.channels = static_cast<int32_t>(
        std::min<int64_t>(next.channels, regions_.channels - next.first_channel));
    next.bypass_cache = bypass_cache;
    body(next, thread);
  });
}

}  // namespace roipool::cpu
