// RoI Align: the problems that kernels are given, and the sample geometry.
#pragma once

#include <cmath>

#include "common/sampling/taps.h"

namespace roipool {

constexpr int kMaxSamplingRatio = 1024;

struct AlignLevel {
  MapShape map;
  void* data;
  double scale;
};

// From uint8 and bool maps, the result is float32.
enum class MapType : std::uint8_t { kLikeResult, kBytes, kBooleans };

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
  MapType map_type = MapType::kLikeResult;
};

// Calls `body` with a value of the result's type, and a value of the levels' type.
template <class Body>
void with_elements(const AlignProblem& problem, const Body& body) {
  if (problem.map_type == MapType::kBytes) return body(float{}, std::uint8_t{});
  if (problem.map_type == MapType::kBooleans) return body(float{}, Boolean{});
  with_element(problem.regions.element, [&](auto type) { body(type, type); });
}

// The transpose: reads `pooled` and writes the levels.
struct AlignAdjointProblem : AlignProblem {};

struct TiledAdjointProblem : AlignProblem {
  TileWork work;
};

// The forward and the adjoint problem for other ways to sample a box. A Sampling has the `kNumbers`
// of a box's row, `kIsPositionSensitive` if each bin has channels of its own, and the geometry
// `box<Real>(problem, index)`.
template <class Sampling>
struct SampleProblem : AlignProblem {};

template <class Sampling>
struct SampleAdjointProblem : TiledAdjointProblem {};

template <class Real>
struct AlignAxis {
  Real start, step;
  Real samples;  // for each bin; a whole number, but it may be too large for an integer
  int32_t length;

  ROIPOOL_INLINE Real position(int32_t bin, Real sample) const {
    return start + static_cast<Real>(bin) * step + (sample + Real{0.5}) * step / samples;
  }

  ROIPOOL_INLINE Range cells(int32_t bins) const { return cells(0, bins); }

  // A range that holds the taps of bins [begin, end).
  ROIPOOL_INLINE Range cells(int32_t begin, int32_t end) const {
    if (samples == 0) return {};
    const Real first = position(begin, 0);
    const Real last = position(end - 1, samples - 1);
    const Real low = lesser(first, last);
    const Real high = greater(first, last);
    if (high < -1 || low > static_cast<Real>(length)) return {};
    return {static_cast<int32_t>(on_map(low)),
            lesser(static_cast<int32_t>(on_map(high)) + 2, length)};
  }

  ROIPOOL_INLINE double most_taps(int32_t bins, Range all_cells) const {
    return lesser<double>(2.0 * samples * bins, all_cells.size() + 2 * bins);
  }

  // Calls emit(Tap) for each cell of the window that has weight in the bin, in rising order. The
  // weights do not depend on the window, and a box of any size costs O(window).
  template <class Emit>
  ROIPOOL_INLINE void for_taps(int32_t bin, Range window, const Emit& emit) const {
    TapMerger<Real, Emit> taps{window, emit};
    for_samples(bin, window, [&](Real t, Real share, Real /*rank*/) {
      const Between<Real> place = between(t);
      taps.add(place.cell, place.weight(0) * share, place.weight(1) * share);
    });
    taps.finish();
  }

  // Whether a sample has weight in the window. At the ends of the map, these are the cut-offs.
  ROIPOOL_INLINE static bool reaches(Real t, Range window) {
    return t >= static_cast<Real>(window.begin - 1) && t <= static_cast<Real>(window.end);
  }

  // Calls visit(position, share of the bin, how many samples are lower) for the bin's samples that
  // reach the window, in rising order.
  template <class Visit>
  ROIPOOL_INLINE void for_samples(int32_t bin, Range window, const Visit& visit) const {
    constexpr int kFewSamples = 32;
    if (samples > kFewSamples) {
      for_places(bin, static_cast<Real>(window.begin - 1), static_cast<Real>(window.end),
                 [&](Real t, Real count, Real lower) {
                   visit(t, count / samples, lower + (count - 1) / 2);
                 });
    } else if (const auto count = static_cast<int32_t>(samples); count > 0) {
      const Real share = 1 / samples;
      ROIPOOL_NO_UNROLL
      for (int32_t k = 0; k < count; ++k) {
        const Real t = kth_lowest(bin, k, count);
        if (reaches(t, window)) visit(t, share, static_cast<Real>(k));
      }
    }
  }

  ROIPOOL_INLINE Between<Real> between(Real t) const {
    const auto cell = static_cast<int32_t>(on_map(t));
    return {cell, on_map(t) - static_cast<Real>(cell)};
  }

  // Whether moving a sample changes what it reads. Past the outer cells' centres it does not.
  ROIPOOL_INLINE bool has_slope(Real t, Between<Real> place) const {
    return t >= 0 && place.cell < length - 1;
  }

  template <class Index>
  ROIPOOL_INLINE Real kth_lowest(int32_t bin, Index k, Index count) const {
    return position(bin, static_cast<Real>(step < 0 ? count - 1 - k : k));
  }

  // Calls visit(position, how many samples round to it, how many are lower) for a bin's positions
  // in [low, high], rising. Bisection skips the samples below, and runs of equal samples: a bin may
  // have 10^300 samples.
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
      visit(t, static_cast<Real>(next - k), static_cast<Real>(k));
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

template <class Real>
using AlignBox = SeparableBox<AlignAxis<Real>>;

// Null for padding.
ROIPOOL_INLINE const AlignLevel* level_of(const AlignProblem& problem, int64_t box) {
  const int32_t level = problem.level[box];
  if (level < 0 || level >= problem.level_count) return nullptr;
  return problem.levels[level].map.has_image(problem.image[box]) ? &problem.levels[level] : nullptr;
}

ROIPOOL_INLINE int64_t image_of(const AlignProblem& problem, const MapShape& map, int64_t box) {
  return box / problem.regions.rois * map.images + problem.image[box];
}

// Along x if `axis` is 0, else along y.
template <class Real>
ROIPOOL_INLINE AlignAxis<Real> align_axis(const AlignProblem& problem, const MapShape& map,
                                          int axis, Real start, Real extent) {
  const Real step =
      extent / static_cast<Real>(axis == 0 ? problem.regions.bins_x : problem.regions.bins_y);
  const Real samples = problem.sampling_ratio > 0 ? static_cast<Real>(problem.sampling_ratio)
                                                  : greater(Real{0}, std::ceil(step));
  return {start, step, map.cells() == 0 ? Real{0} : samples, axis == 0 ? map.width : map.height};
}

template <class Real>
struct Side {
  Real start, extent;
};

// A box's side along one axis, in cells and before a short extent is raised to 1.
template <class Real>
ROIPOOL_INLINE Side<Real> side_of(const AlignProblem& problem, const AlignLevel& level, int64_t box,
                                  int axis) {
  const Real* const corners = static_cast<const Real*>(problem.boxes) + 4 * box;
  const auto scale = static_cast<Real>(level.scale);
  const Real offset = problem.aligned ? Real{0.5} : Real{0};
  const Real start = corners[axis] * scale - offset;
  return {start, (corners[axis + 2] * scale - offset) - start};
}

template <class Real>
ROIPOOL_INLINE AlignBox<Real> align_box(const AlignProblem& problem, int64_t box) {
  const AlignLevel* const level = level_of(problem, box);
  if (level == nullptr) return {BoxKind::kBlank, 0, 0, {}, {}};
  AlignAxis<Real> axes[2];
  for (int i = 0; i < 2; ++i) {
    const auto [start, extent] = side_of<Real>(problem, *level, box, i);
    if (!is_finite(extent)) return {BoxKind::kNotFinite, 0, 0, {}, {}};
    axes[i] = align_axis(problem, level->map, i, start,
                         problem.aligned ? extent : greater(extent, Real{1}));
  }
  return {BoxKind::kLive, problem.level[box], image_of(problem, level->map, box), axes[1], axes[0]};
}

struct Upright {
  static constexpr int kNumbers = 4;
  static constexpr bool kIsPositionSensitive = false;

  template <class Real>
  ROIPOOL_INLINE static AlignBox<Real> box(const AlignProblem& problem, int64_t index) {
    return align_box<Real>(problem, index);
  }
};

}  // namespace roipool
