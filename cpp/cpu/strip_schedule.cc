#include "cpu/strip_schedule.h"

#include <algorithm>

#include "cpu/radix_sort.h"
#include "cpu/read_plan.h"

namespace roipool::cpu {
namespace {

constexpr int64_t kScheduleBytes = 32 << 20;
constexpr int64_t kSharedRowBytes = 4 << 20;
// Extending a column's maximum, against reading a cell for a single bin.
constexpr double kExtendCost = 1.5;

Range columns_of(const Strip& strip, const Regions& regions) {
  return {strip.columns[0].begin, strip.columns[regions.bins_x - 1].end};
}

}  // namespace

int64_t StripSchedule::max_boxes(const PoolProblem& problem) {
  const Regions& regions = problem.regions;
  int64_t bytes = regions.bins_y * int64_t{2 * sizeof(Strip)} + regions.bins_x * int64_t{8};
  if (writes_whole_boxes(regions)) {
    const int64_t arrays = problem.argmax == nullptr ? 1 : 2;
    bytes += arrays * regions.bins() * kMaxPackedChannels * real_bytes(regions.element);
  }
  return std::max<int64_t>(kScheduleBytes / bytes, 1);
}

StripList StripSchedule::strips(const PoolProblem& problem, const Job& job) {
  if (job.boxes != scheduled_boxes_) {
    with_element(problem.regions.element,
                 [&](auto type) { cut_boxes<RealOf<decltype(type)>>(problem, job); });
    sort_by_rows();
    share_columns(problem.regions, job);
    assign_slots(problem.regions, job.box_count);
    scheduled_boxes_ = job.boxes;
  }
  return {strips_.data(), static_cast<int64_t>(strips_.size()), slots_};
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
      strips_.push_back({job.boxes[i], p, box.kind, y, columns, {}, i, false});
    }
  }
}

void StripSchedule::sort_by_rows() {
  radix_sort(strips_, spare_, [](const Strip& strip) {
    return static_cast<uint64_t>(strip.y.begin) << 32 | static_cast<uint64_t>(strip.y.size());
  });
}

// Of the strips that start on one row, the lowest share, as many as saves the most reading.
void StripSchedule::share_columns(const Regions& regions, const Job& job) {
  const int64_t max_width = kSharedRowBytes / (2 * real_bytes(regions.element) * job.channels);
  for (auto begin = strips_.begin(); begin != strips_.end();) {
    const auto end = std::find_if(begin, strips_.end(),
                                  [&](const Strip& strip) { return strip.y.begin != begin->y.begin; });
    // A single row is its own maximum.
    begin = std::find_if(begin, end, [](const Strip& strip) { return strip.y.size() > 1; });
    auto best_end = begin;
    double best_saving = 0;
    double saved = 0;
    Range all{kMaxMapSide, 0};
    for (auto strip = begin; strip != end; ++strip) {
      const Range x = columns_of(*strip, regions);
      all = hull(all, x);
      if (all.size() > max_width) break;
      saved += static_cast<double>(x.size() + regions.bins_x) * (strip->y.size() - 1);
      const double saving = saved - kExtendCost * all.size() * strip->y.size();
      if (saving > best_saving) {
        best_saving = saving;
        best_end = strip + 1;
      }
    }
    Range needed{kMaxMapSide, 0};
    for (auto strip = best_end; strip != begin;) {
      --strip;
      strip->shared = needed = hull(needed, columns_of(*strip, regions));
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
