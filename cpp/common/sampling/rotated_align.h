// RoI Align of rotated boxes: the samples of upright RoI Align, laid out in the box's own frame.
#pragma once

#include "common/boxes/turn.h"
#include "common/sampling/align.h"

namespace roipool {

// One sample of a bin.
template <class Real>
struct TurnedSample {
  int32_t down, across;  // its row and column among the bin's samples
  Real y, x;             // its place on the map
  Real share;            // of the bin
};

// Unless the box is live, its axes have no samples.
template <class Real>
struct TurnedBins {
  BoxKind kind;
  int32_t level;
  int64_t image;  // counted through the whole batch
  // The axes down and across the box. Their positions are measured from the centre in the box's
  // frame, but each `length` is the map's height or width.
  AlignAxis<Real> v, u;
  Real x, y;
  Turn<Real> turn;
  Real slack;  // more than rounding can move a sample

  // The cells that the box's samples can read.
  ROIPOOL_INLINE Window window(const Regions& /*regions*/) const {
    if (u.samples == 0 || v.samples == 0) return {};
    const Reach<Real> reach = Reach<Real>{u.start, v.start}.turned(turn.cos, turn.sin);
    const auto cells = [&](Real middle, Real way, int32_t length) {
      return within(middle - way - slack, middle + way + slack, static_cast<Real>(length));
    };
    return {cells(y, reach.y, v.length), cells(x, reach.x, u.length)};
  }

  // The rows and columns of bins whose samples can read these cells.
  ROIPOOL_INLINE Window bins_near(const Regions& regions, const Window& cells) const {
    if (!overlap(window(regions), cells)) return {};
    const auto bins = [](const AlignAxis<Real>& axis, int32_t count, Real middle, Real way) {
      const Real first = (middle - way - axis.start) / axis.step;
      const Real second = (middle + way - axis.start) / axis.step;
      if (first != first || second != second) return Range{0, count};
      return within(lesser(first, second), greater(first, second) - 1, static_cast<Real>(count));
    };
    const auto [middle, reach] = in_own_frame(cells);
    return {bins(v, regions.bins_y, middle.y, reach.y), bins(u, regions.bins_x, middle.x, reach.x)};
  }

  ROIPOOL_INLINE double reads(const Regions& regions, const Window& cells) const {
    return 4 * lesser(1.0 * u.samples * v.samples * regions.bins(),
                      4 * static_cast<double>(cells.cells() + regions.bins()));
  }

  // Calls visit(y, x, weight) for the cells of the window around each sample of a bin. The order
  // and the weights do not depend on the window, and with adaptive sampling a box costs O(window).
  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t bin_y, int32_t bin_x, const Window& cells,
                                const Visit& visit) const {
    for_cells_from(0, bin_y, bin_x, cells, visit, [] { return false; });
  }

  // Like `for_cells`, for the samples that `for_samples_from` visits. Returns the result of
  // `for_samples_from`.
  template <class Visit, class IsFull>
  ROIPOOL_INLINE int64_t for_cells_from(int64_t first, int32_t bin_y, int32_t bin_x,
                                        const Window& cells, const Visit& visit,
                                        const IsFull& is_full) const {
    return for_samples_from(first, bin_y, bin_x, cells, is_full, [&](TurnedSample<Real> sample) {
      const Between<Real> row = v.between(sample.y);
      const Between<Real> column = u.between(sample.x);
      ROIPOOL_UNROLL
      for (int k = 0; k < 4; ++k) {
        const Real weight = row.weight(k / 2) * sample.share * column.weight(k % 2);
        if (weight > 0 && cells.y.contains(row.cell + k / 2) &&
            cells.x.contains(column.cell + k % 2)) {
          visit(row.cell + k / 2, column.cell + k % 2, weight);
        }
      }
    });
  }

  // Calls visit(TurnedSample) for a bin's samples that reach the window, from the sample `first` on
  // and until `is_full()`. A sample's number is `row << 32 | column`. Returns the number of the
  // first sample that is left, or -1.
  template <class IsFull, class Visit>
  ROIPOOL_INLINE int64_t for_samples_from(int64_t first, int32_t bin_y, int32_t bin_x,
                                          const Window& cells, const IsFull& is_full,
                                          const Visit& visit) const {
    const auto first_row = static_cast<int32_t>(first >> 32);
    const bool are_many = u.samples * v.samples > 64;
    const Real share = 1 / greater(u.samples * v.samples, Real{1});
    const Range rows = are_many ? rows_near(bin_y, cells) : all_of(v);
    for (int32_t i = greater(rows.begin, first_row); i < rows.end; ++i) {
      const Real down = v.position(bin_y, static_cast<Real>(i));
      const Range columns = are_many ? columns_near(bin_x, down, cells) : all_of(u);
      const int32_t first_column = i == first_row ? static_cast<int32_t>(first) : 0;
      for (int32_t j = greater(columns.begin, first_column); j < columns.end; ++j) {
        if (is_full()) return int64_t{i} << 32 | j;
        const Real across = u.position(bin_x, static_cast<Real>(j));
        const Real at_y = y_of(across, down);
        const Real at_x = x_of(across, down);
        if (!v.reaches(at_y, cells.y) || !u.reaches(at_x, cells.x)) continue;
        visit(TurnedSample<Real>{i, j, at_y, at_x, share});
      }
    }
    return -1;
  }

  ROIPOOL_INLINE Real x_of(Real across, Real down) const {
    return down * turn.sin + across * turn.cos + x;
  }
  ROIPOOL_INLINE Real y_of(Real across, Real down) const {
    return down * turn.cos - across * turn.sin + y;
  }

  // The whole numbers from `low` to `high` that are below `end`. A NaN sets no bound.
  ROIPOOL_INLINE static Range within(Real low, Real high, Real end) {
    return {static_cast<int32_t>(lesser(greater(Real{0}, std::floor(low)), end)),
            static_cast<int32_t>(greater(lesser(end, std::ceil(high) + 1), Real{0}))};
  }

  ROIPOOL_INLINE static Range all_of(const AlignAxis<Real>& axis) {
    return {0, static_cast<int32_t>(axis.samples)};
  }

  // A bin's samples that lie between two positions.
  ROIPOOL_INLINE static Range samples_between(const AlignAxis<Real>& axis, int32_t bin, Real a,
                                              Real b) {
    const auto index = [&](Real t) {
      return (t - axis.position(bin, 0)) / (axis.step / axis.samples);
    };
    const Real first = index(a);
    const Real second = index(b);
    if (first != first || second != second) return all_of(axis);
    return within(lesser(first, second), greater(first, second), axis.samples);
  }

  ROIPOOL_INLINE static Real middle_of(Range cells) {
    return static_cast<Real>(cells.begin + cells.end - 1) / 2;
  }
  ROIPOOL_INLINE Real reach_of(Range cells) const {
    return static_cast<Real>(cells.size() + 1) / 2 + slack;
  }

  struct Surround {
    Reach<Real> middle, reach;
  };

  // An upright box in the box's own frame, around all samples that can read these cells.
  ROIPOOL_INLINE Surround in_own_frame(const Window& cells) const {
    const Real dx = middle_of(cells.x) - x;
    const Real dy = middle_of(cells.y) - y;
    return {{dx * turn.cos - dy * turn.sin, dx * turn.sin + dy * turn.cos},
            Reach<Real>{reach_of(cells.x), reach_of(cells.y)}.turned(turn.cos, turn.sin)};
  }

  ROIPOOL_INLINE Range rows_near(int32_t bin, const Window& cells) const {
    const auto [middle, reach] = in_own_frame(cells);
    return samples_between(v, bin, middle.y - reach.y, middle.y + reach.y);
  }

  ROIPOOL_INLINE Range columns_near(int32_t bin, Real down, const Window& cells) const {
    const auto in_band = [&](Range band, Real origin, Real slope) {
      const Real middle = middle_of(band) - origin;
      return samples_between(u, bin, (middle - reach_of(band)) / slope,
                             (middle + reach_of(band)) / slope);
    };
    const Range by_x = in_band(cells.x, x_of(0, down), turn.cos);
    const Range by_y = in_band(cells.y, y_of(0, down), -turn.sin);
    return {greater(by_x.begin, by_y.begin), lesser(by_x.end, by_y.end)};
  }
};

struct Rotated {
  static constexpr int kNumbers = 5;
  static constexpr bool kIsPositionSensitive = false;
  // Past this many cells to a side, float32 can no longer tell adaptive samples apart.
  static constexpr int kLongestSide = 1 << 20;

  template <class Real>
  ROIPOOL_INLINE static TurnedBins<Real> box(const AlignProblem& problem, int64_t index) {
    TurnedBins<Real> bins{};
    const AlignLevel* const level = level_of(problem, index);
    if (level == nullptr) return bins;
    const Real* const row = static_cast<const Real*>(problem.boxes) + kNumbers * index;
    const auto scale = static_cast<Real>(level->scale);
    const Real x = row[0] * scale - Real{0.5};
    const Real y = row[1] * scale - Real{0.5};
    const Real width = row[2] * scale;
    const Real height = row[3] * scale;
    if (!(is_finite(x) && is_finite(y) && is_finite(width) && is_finite(height) &&
          is_finite(row[4]))) {
      bins.kind = BoxKind::kNotFinite;
      return bins;
    }
    if (problem.sampling_ratio == 0 && greater(width, height) > kLongestSide) return bins;
    const Real largest =
        greater(greater(absolute(x), absolute(y)), greater(absolute(width), absolute(height)));
    const TurnedBins<Real> live{BoxKind::kLive,
                                problem.level[index],
                                image_of(problem, level->map, index),
                                align_axis(problem, level->map, 1, -height / 2, height),
                                align_axis(problem, level->map, 0, -width / 2, width),
                                x,
                                y,
                                Turn<Real>::of(row[4]),
                                Real{0.01} + largest * Real{2e-6}};
    // Far from the map, the slack would make a box visit all its samples, to find nothing.
    return live.window(problem.regions).empty() ? bins : live;
  }
};

}  // namespace roipool
