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
};

// The transpose: reads `pooled` and writes the levels.
struct AlignAdjointProblem : AlignProblem {};

// A cell's share in a bin along one axis. A bin is the sum over all pairs of a y and an x tap.
template <class Real>
struct Tap {
  int32_t cell;
  Real weight;
};

template <class Real>
struct AlignAxis {
  Real start, step;
  Real samples;  // for each bin; a whole number, but it may be too large for an integer
  int32_t length;

  ROIPOOL_INLINE Real position(int32_t bin, double sample) const {
    return start + static_cast<Real>(bin) * step +
           (static_cast<Real>(sample) + Real{0.5}) * step / samples;
  }

  // A range that holds the taps of all bins.
  ROIPOOL_INLINE Range cells(int32_t bins) const {
    if (samples == 0) return {};
    const Real first = position(0, 0);
    const Real last = position(bins - 1, double{samples} - 1);
    const Real low = lesser(first, last);
    const Real high = greater(first, last);
    if (high < -1 || low > static_cast<Real>(length)) return {};
    return {static_cast<int32_t>(on_map(low)),
            lesser(static_cast<int32_t>(on_map(high)) + 2, length)};
  }

  // Calls emit(Tap) for each cell that has weight in the bin, in rising order. Samples off the map
  // are never visited and equal ones are taken together, so a box of any size costs O(length).
  template <class Emit>
  ROIPOOL_INLINE void for_taps(int32_t bin, const Emit& emit) const {
    const double count = samples;
    if (count == 0) return;
    const auto rising = [&](double k) { return position(bin, step < 0 ? count - 1 - k : k); };
    Tap<Real> pending{0, 0};
    Real next_weight = 0;
    const auto emit_pending = [&] {
      if (pending.weight > 0) emit(pending);
      pending = {pending.cell + 1, next_weight};
      next_weight = 0;
    };

    double k =
        rising(0) < -1 ? first_after(0, count, [&](double i) { return rising(i) >= -1; }) : 0;
    for (Real t = rising(k); k < count && t <= static_cast<Real>(length);) {
      double next = k + 1;
      Real next_t = rising(next);
      if (next < count && next_t == t) {
        next = first_after(next, count, [&](double i) { return rising(i) > t; });
        next_t = rising(next);
      }
      const auto cell = static_cast<int32_t>(on_map(t));
      for (int i = 0; i < 2 && cell > pending.cell; ++i) emit_pending();
      const Real share = static_cast<Real>(next - k) / samples;
      const Real fraction = on_map(t) - static_cast<Real>(cell);
      pending = {cell, pending.weight + (1 - fraction) * share};
      next_weight += fraction * share;
      k = next;
      t = next_t;
    }
    for (int i = 0; i < 2; ++i) emit_pending();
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
