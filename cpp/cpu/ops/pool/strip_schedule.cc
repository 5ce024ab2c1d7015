#include "cpu/ops/pool/strip_schedule.h"

#include <algorithm>
#include <cmath>

#include "cpu/planning/radix_sort.h"
#include "cpu/planning/read_plan.h"

namespace roipool::cpu {
namespace {

constexpr int64_t kScheduleBytes = 30 << 20;
constexpr int64_t kSharedBytes = 4 << 20;
// Extending a column's maximum, against reading a cell for a single bin.
constexpr double kExtendCost = 1.5;

Range columns_of(const Strip& strip, const Regions& regions) {
  return {strip.columns[0].begin, strip.columns[regions.bins_x - 1].end};
}

// How many cells' values and positions fit in the space for shared maxima.
int64_t max_shared_cells(const Regions& regions, const Job& job) {
  return kSharedBytes / (2 * real_bytes(regions.element) * round_up(job.channels, 16));
}

}  // namespace

int64_t StripSchedule::max_boxes(const PoolProblem& problem) {
  const Regions& regions = problem.regions;
  int64_t bytes = regions.bins_y * int64_t{2 * sizeof(Strip)} + regions.bins_x * int64_t{8};
  if (moves_whole_boxes(regions)) {
    const int64_t arrays = problem.argmax == nullptr ? 1 : 2;
    bytes += arrays * regions.bins() * max_packed_channels(regions) * real_bytes(regions.element);
  }
  return std::max<int64_t>(kScheduleBytes / bytes, 1);
}

StripList StripSchedule::strips(const PoolProblem& problem, const Job& job) {
  if (job.boxes != scheduled_boxes_) {
    with_real(problem.regions.element, [&](auto type) { cut_boxes<decltype(type)>(problem, job); });
    sort_by_rows();
    choose_bands(problem.regions, job);
    share_columns(problem.regions, job);
    assign_slots(problem.regions, job.box_count);
    scheduled_boxes_ = job.boxes;
  }
  return {strips_.data(), static_cast<int64_t>(strips_.size()), slots_, band_height_, bands_};
}

// Until slots are assigned, a strip's slot is its box's place in the job.
template <class Real>
void StripSchedule::cut_boxes(const PoolProblem& problem, const Job& job) {
  const Regions& regions = problem.regions;
  columns_.resize(job.box_count * regions.bins_x);
  strips_.clear();
  strips_.reserve(job.box_count * regions.bins_y);
  for (int32_t i = 0; i < job.box_count; ++i) {
    const PoolBox<Real> box = pool_box<Real>(problem, job.boxes[i]);
    Range* const columns = &columns_[int64_t{i} * regions.bins_x];
    for (int32_t q = 0; q < regions.bins_x; ++q) columns[q] = box.x.bin(q);
    const bool reads = !box.x.cells(0, regions.bins_x).empty();
    for (int32_t p = 0; p < regions.bins_y; ++p) {
      const Range y = reads ? box.y.bin(p) : Range{};
      strips_.push_back({job.boxes[i], p, box.kind, y, columns, {}, false, false, i});
    }
  }
}

void StripSchedule::sort_by_rows() {
  radix_sort(strips_, spare_, [](const Strip& strip) {
    return static_cast<uint64_t>(strip.y.begin) << 32 | static_cast<uint64_t>(strip.y.size());
  });
}

void StripSchedule::choose_bands(const Regions& regions, const Job& job) {
  double reads = 0;
  double weighted_height = 0;
  int32_t tallest = 0;
  for (const Strip& strip : strips_) {
    const double cells = static_cast<double>(columns_of(strip, regions).size()) * strip.y.size();
    reads += cells;
    weighted_height += cells * strip.y.size();
    tallest = std::max(tallest, strip.y.size());
  }
  const double height = weighted_height / std::max(reads, 1.0);
  // A column costs about band_height + height / band_height reads.
  band_height_ = std::max(static_cast<int32_t>(std::sqrt(height)), 3);
  bands_ = tallest / band_height_ + 1;
  const double saved =
      reads * (1 - column_cost(static_cast<int32_t>(height)) / std::max(height, 1.0));
  if (height < 3 * band_height_ || saved < kExtendCost * static_cast<double>(job.window.cells()) ||
      int64_t{bands_} * job.window.x.size() > max_shared_cells(regions, job)) {
    bands_ = 0;
  }
}

// The reads that the maximum of one column takes.
double StripSchedule::column_cost(int32_t height) const {
  if (bands_ == 0 || height < band_height_) return height;
  return band_height_ - 1 + (height - band_height_ + 1.0) / band_height_;
}

// Of the strips that start on one row, the lowest share, as many as saves the most reading. The
// others take column maxima of their own if bands make that cheaper than reading their cells.
void StripSchedule::share_columns(const Regions& regions, const Job& job) {
  const auto own_columns_cost = [&](const Strip& strip) { return column_cost(strip.y.size()) + 2; };
  for (auto begin = strips_.begin(); begin != strips_.end();) {
    const auto end = std::find_if(
        begin, strips_.end(), [&](const Strip& strip) { return strip.y.begin != begin->y.begin; });
    // A single row is its own maximum.
    begin = std::find_if(begin, end, [](const Strip& strip) { return strip.y.size() > 1; });
    auto best_end = begin;
    double best_saving = 0;
    double saved = 0;
    Range all{kMaxMapSide, 0};
    for (auto strip = begin; strip != end; ++strip) {
      const Range x = columns_of(*strip, regions);
      all = hull(all, x);
      if (all.size() > max_shared_cells(regions, job)) break;
      const double alone = std::min<double>(strip->y.size(), own_columns_cost(*strip));
      saved += (x.size() + regions.bins_x) * (alone - 1);
      const double saving = saved - kExtendCost * all.size() * column_cost(strip->y.size());
      if (saving > best_saving) {
        best_saving = saving;
        best_end = strip + 1;
      }
    }
    Range needed{kMaxMapSide, 0};
    for (auto strip = best_end; strip != begin;) {
      --strip;
      strip->shared = needed = hull(needed, columns_of(*strip, regions));
      strip->restart = strip == begin;
    }
    for (auto strip = best_end; strip != end; ++strip) {
      strip->restart = own_columns_cost(*strip) < strip->y.size();
      if (strip->restart) strip->shared = columns_of(*strip, regions);
    }
    begin = end;
  }
}

void StripSchedule::assign_slots(const Regions& regions, int64_t boxes) {
  std::vector<int32_t> slot_of(boxes);
  std::vector<int32_t> rows_done(boxes);
  std::vector<int32_t> free_slots;
  slots_ = 0;
  for (Strip& strip : strips_) {
    const int32_t box = strip.slot;
    if (rows_done[box] == 0) {
      if (free_slots.empty()) free_slots.push_back(slots_++);
      slot_of[box] = free_slots.back();
      free_slots.pop_back();
    }
    strip.slot = slot_of[box];
    strip.last = ++rows_done[box] == regions.bins_y;
    if (strip.last) free_slots.push_back(strip.slot);
  }
}

}  // namespace roipool::cpu
