// RoI Align: the problems that kernels are given, and the sample geometry.
#pragma once

#include <cmath>

#include "common/regions.h"

namespace roipool {

constexpr int kMaxLevels = 32;
constexpr int kMaxSamplingRatio = 1024;

struct AlignLevel {
  MapShape map;
  void* data;
  double scale;
};

// Reads the levels and writes `pooled`.
struct AlignProblem {
  Regions regions;
  int32_t level_count;
  AlignLevel levels[kMaxLevels];
  const void* boxes;     // [batch, rois, 4] of the geometry type
  const int32_t* image;  // [batch, rois]; out of range for padding
  const int32_t* level;  // likewise
  void* pooled;
  int32_t sampling_ratio;
  bool aligned;
  bool from_bytes = false;  // the levels are uint8 or bool, and the result float32
};

// Calls `body` with a value of the result's type, and one of the levels'.
template <class Body>
void with_elements(const AlignProblem& problem, const Body& body) {
  if (problem.from_bytes) return body(float{}, std::uint8_t{});
  with_element(problem.regions.element, [&](auto type) { body(type, type); });
}

// The transpose: reads `pooled` and writes the levels.
struct AlignAdjointProblem : AlignProblem {};

struct TiledAdjointProblem : AlignProblem {
  TileWork work;

  ROIPOOL_INLINE int64_t cells_before(int32_t end) const {
    int64_t cells = 0;
    for (int32_t i = 0; i < end; ++i) cells += levels[i].map.images * levels[i].map.cells();
    return cells;
  }
};

// A cell's share in a bin along one axis. A bin is the sum over all pairs of a y and an x tap.
template <class Real>
struct Tap {
  int32_t cell;
  Real weight;
};

// Turns samples, given in rising order, into taps. A sample has weight on its own cell and on the
// next, so two taps are open at a time.
template <class Real, class Emit>
struct TapMerger {
  Range window;
  const Emit& emit;
  Tap<Real> open{0, 0};
  Real next_weight = 0;

  ROIPOOL_INLINE void add(Real place, Real share) {
    const auto cell = static_cast<int32_t>(place);
    for (int i = 0; i < 2 && open.cell < cell; ++i) close_one();
    const Real fraction = place - static_cast<Real>(cell);
    open = {cell, open.weight + (1 - fraction) * share};
    next_weight += fraction * share;
  }

  ROIPOOL_INLINE void close_one() {
    if (open.weight > 0 && window.contains(open.cell)) emit(open);
    open = {open.cell + 1, next_weight};
    next_weight = 0;
  }
};

template <class Real>
struct AlignAxis {
  Real start, step;
  Real samples;  // for each bin; a whole number, but it may be too large for an integer
  int32_t length;

  ROIPOOL_INLINE Real position(int32_t bin, Real sample) const {
    return start + static_cast<Real>(bin) * step + (sample + Real{0.5}) * step / samples;
  }

  // A range that holds the taps of all bins.
  ROIPOOL_INLINE Range cells(int32_t bins) const {
    if (samples == 0) return {};
    const Real first = position(0, 0);
    const Real last = position(bins - 1, samples - 1);
    const Real low = lesser(first, last);
    const Real high = greater(first, last);
    if (high < -1 || low > static_cast<Real>(length)) return {};
    return {static_cast<int32_t>(on_map(low)),
            lesser(static_cast<int32_t>(on_map(high)) + 2, length)};
  }

  // Calls emit(Tap) for each cell of the window that has weight in the bin, in rising order. The
  // weights do not depend on the window, and a box of any size costs O(window).
  template <class Emit>
  ROIPOOL_INLINE void for_taps(int32_t bin, Range window, const Emit& emit) const {
    constexpr int kFewSamples = 32;
    // At the ends of the map, these are the formula's cut-offs.
    const auto low = static_cast<Real>(window.begin - 1);
    const auto high = static_cast<Real>(window.end);
    TapMerger<Real, Emit> taps{window, emit};
    if (samples > kFewSamples) {
      for_places(bin, low, high, [&](Real t, Real count) { taps.add(on_map(t), count / samples); });
    } else if (const auto count = static_cast<int32_t>(samples); count > 0) {
      const Real share = 1 / samples;
      ROIPOOL_NO_UNROLL
      for (int32_t k = 0; k < count; ++k) {
        const Real t = kth_lowest(bin, k, count);
        if (t >= low && t <= high) taps.add(on_map(t), share);
      }
    }
    for (int i = 0; i < 2; ++i) taps.close_one();
  }

  template <class Index>
  ROIPOOL_INLINE Real kth_lowest(int32_t bin, Index k, Index count) const {
    return position(bin, static_cast<Real>(step < 0 ? count - 1 - k : k));
  }

  // Calls visit(position, how many samples round to it) for a bin's positions in [low, high],
  // rising. Bisection skips the samples below, and runs of equal ones: there may be 10^300.
  template <class Visit>
  ROIPOOL_INLINE void for_places(int32_t bin, Real low, Real high, const Visit& visit) const {
    const double count = samples;
    const auto at = [&](double k) { return kth_lowest(bin, k, count); };
    double k = at(0) >= low ? 0 : first_after(0, count, [&](double i) { return at(i) >= low; });
    while (k < count) {
      const Real t = at(k);
      if (!(t <= high)) return;
      const auto is_higher = [&](double i) { return at(i) > t; };
      const double next = is_higher(k + 1) ? k + 1 : first_after(k, count, is_higher);
      visit(t, static_cast<Real>(next - k));
      k = next;
    }
  }

  ROIPOOL_INLINE Real on_map(Real t) const {
    return clip(t, Real{0}, static_cast<Real>(length - 1));
  }

  // The first whole number in (low, high) for which a monotonic condition holds, else `high`.
  template <class Condition>
  ROIPOOL_INLINE static double first_after(double low, double high, const Condition& holds) {
    while (true) {
      const double middle = std::floor(low + (high - low) / 2);
      if (middle <= low || middle >= high) return high;
      (holds(middle) ? high : low) = middle;
    }
  }
};

// Unless the box is live, `y` and `x` have no samples.
template <class Real>
struct AlignBox {
  BoxKind kind;
  int32_t level;
  int64_t image;  // counted through the whole batch
  AlignAxis<Real> y, x;

  // Calls visit(cell, weight) for each cell of the image that has weight in a bin.
  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t bin_y, int32_t bin_x, const Visit& visit) const {
    y.for_taps(bin_y, {0, y.length}, [&](Tap<Real> down) {
      x.for_taps(bin_x, {0, x.length}, [&](Tap<Real> across) {
        visit(down.cell * x.length + across.cell, down.weight * across.weight);
      });
    });
  }
};

template <class Real>
ROIPOOL_INLINE AlignBox<Real> align_box(const AlignProblem& problem, int64_t box) {
  const int32_t level = problem.level[box];
  if (level < 0 || level >= problem.level_count) return {BoxKind::kBlank, 0, 0, {}, {}};
  const MapShape& map = problem.levels[level].map;
  if (!map.has_image(problem.image[box])) return {BoxKind::kBlank, 0, 0, {}, {}};

  const Real* const corners = static_cast<const Real*>(problem.boxes) + 4 * box;
  const auto scale = static_cast<Real>(problem.levels[level].scale);
  const Real offset = problem.aligned ? Real{0.5} : Real{0};
  AlignAxis<Real> axes[2];
  for (int i = 0; i < 2; ++i) {
    const Real start = corners[i] * scale - offset;
    const Real extent = (corners[i + 2] * scale - offset) - start;
    if (!is_finite(extent)) return {BoxKind::kNotFinite, 0, 0, {}, {}};
    const auto bins = static_cast<Real>(i == 0 ? problem.regions.bins_x : problem.regions.bins_y);
    const Real step = (problem.aligned ? extent : greater(extent, Real{1})) / bins;
    const Real samples = problem.sampling_ratio > 0 ? static_cast<Real>(problem.sampling_ratio)
                                                    : greater(Real{0}, std::ceil(step));
    axes[i] = {start, step, map.cells() == 0 ? Real{0} : samples, i == 0 ? map.width : map.height};
  }
  const int64_t image = box / problem.regions.rois * map.images + problem.image[box];
  return {BoxKind::kLive, level, image, axes[1], axes[0]};
}

}  // namespace roipool
