// A strip is one row of a box's bins. Here three strips start on row 2 of the map:
//
//   row 2   AAAAAA   BBBBBBBB      CCCC
//   row 3   AAAAAA   BBBBBBBB      CCCC     A is pooled from the maxima of columns over rows 2-3.
//   row 4            BBBBBBBB      CCCC     B adds row 4 to those maxima, and reads nothing else.
//   row 5                          CCCC     C adds row 5, but only in its own columns.
//           |------- A's shared ------|
//                    |-- B's shared --|
//
// So the strips are sorted by their first row and then by height, and each strip extends the maxima
// of the columns that it or a taller strip will read. Sharing pays where the strips overlap, which
// `ReadCosts` judges. A band is a fixed run of the map's rows. Its maxima are kept, so that a tall
// strip can read them in place of the rows.
#include "cpu/pool/strip_schedule.h"

#include <algorithm>

#include "cpu/planning/radix_sort.h"
#include "cpu/planning/read_plan.h"

namespace roipool::cpu {
namespace {

Range columns_of(const Strip& strip, const Regions& regions) {
  return {strip.columns[0].begin, strip.columns[regions.bins_x - 1].end};
}

// How many cells' values and positions fit in the space for shared maxima.
int64_t max_shared_cells(const Regions& regions, const Job& job) {
  return tuning().shared_maxima_bytes /
         (2 * real_bytes(regions.element) * round_up(job.channels, 16));
}

}  // namespace

int64_t StripSchedule::max_boxes(const PoolProblem& problem) {
  const Regions& regions = problem.regions;
  int64_t bytes = regions.bins_y * int64_t{2 * sizeof(Strip)} + regions.bins_x * int64_t{8};
  if (moves_whole_boxes(regions)) {
    const int64_t arrays = problem.has_argmax() ? 2 : 1;
    bytes += arrays * regions.bins() * max_packed_channels(regions) * real_bytes(regions.element);
  }
  return std::max<int64_t>(tuning().strip_schedule_bytes / bytes, 1);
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
  return {strips_.data(), static_cast<int64_t>(strips_.size()), slots_, costs_.band_height, bands_};
}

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
      strips_.push_back({job.boxes[i], p, box.kind, y, columns, {}, false, false, 0, i});
    }
  }
}

void StripSchedule::sort_by_rows() {
  radix_sort(strips_, spare_, [](const Strip& strip) {
    return static_cast<uint64_t>(strip.y.begin) << 32 | static_cast<uint64_t>(strip.y.size());
  });
}

// Fits the band height to the strips' mean height, weighted by their cells. Bands are left out if
// they take too much space or save too little.
void StripSchedule::choose_bands(const Regions& regions, const Job& job) {
  double cells = 0;
  double heights_by_cell = 0;
  int32_t tallest = 0;
  for (const Strip& strip : strips_) {
    const double own = static_cast<double>(columns_of(strip, regions).size()) * strip.y.size();
    cells += own;
    heights_by_cell += own * strip.y.size();
    tallest = std::max(tallest, strip.y.size());
  }
  const double height = heights_by_cell / std::max(cells, 1.0);
  costs_ = ReadCosts::with_bands_for(height);
  bands_ = tallest / costs_.band_height + 1;
  const bool fit = int64_t{bands_} * job.window.x.size() <= max_shared_cells(regions, job);
  if (fit && costs_.bands_repay(height, cells, job.window.cells())) return;
  costs_ = {};
  bands_ = 0;
}

// The strips [begin, end) start on one row, and are sorted shortest first. Returns the end of the
// prefix that saves most by sharing columns, or `begin` if no prefix saves anything.
StripSchedule::Place StripSchedule::end_of_sharing(const Regions& regions, const Job& job,
                                                   Place begin, Place end) const {
  const int64_t most_columns = max_shared_cells(regions, job);
  Place best_end = begin;
  double best_gain = 0;
  double saved = 0;
  Range shared{kMaxMapSide, 0};
  for (auto strip = begin; strip != end; ++strip) {
    const Range own = columns_of(*strip, regions);
    shared = hull(shared, own);
    if (shared.size() > most_columns) break;
    // Neighbouring bins overlap by about a column.
    saved += costs_.saved_by_sharing(strip->y.size(), own.size() + regions.bins_x);
    const double gain = saved - costs_.of_shared_columns(strip->y.size(), shared.size());
    if (gain > best_gain) {
      best_gain = gain;
      best_end = strip + 1;
    }
  }
  return best_end;
}

void StripSchedule::share_columns(const Regions& regions, const Job& job) {
  for (auto begin = strips_.begin(); begin != strips_.end();) {
    const auto end = std::find_if(
        begin, strips_.end(), [&](const Strip& strip) { return strip.y.begin != begin->y.begin; });
    // A single row is its own maximum.
    begin = std::find_if(begin, end, [](const Strip& strip) { return strip.y.size() > 1; });
    const auto first_alone = end_of_sharing(regions, job, begin, end);
    // Each strip extends the columns that it or a taller strip will read.
    Range needed{kMaxMapSide, 0};
    for (auto strip = first_alone; strip != begin;) {
      --strip;
      strip->shared = needed = hull(needed, columns_of(*strip, regions));
      strip->restart = strip == begin;
    }
    for (auto strip = first_alone; strip != end; ++strip) {
      strip->restart = costs_.prefers_own_columns(strip->y.size());
      if (strip->restart) strip->shared = columns_of(*strip, regions);
    }
    begin = end;
  }
}

// A box holds a slot from its first strip to its last. Then another box may reuse the slot.
void StripSchedule::assign_slots(const Regions& regions, int64_t boxes) {
  std::vector<int32_t> slot_of(boxes);
  std::vector<int32_t> rows_done(boxes);
  std::vector<int32_t> free_slots;
  slots_ = 0;
  for (Strip& strip : strips_) {
    const int32_t box = strip.box_in_job;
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
