// The derivative of RoI Align in the boxes' corners: the problems, and taps that have slopes.
#pragma once

#include "common/sampling/align.h"

namespace roipool {

// Reads the levels and the corners' tangents, and writes the tangent of `pooled`.
struct SlopeProblem : AlignProblem {
  void* corners;  // like `boxes`
};

// The transpose: reads the levels and `pooled`, and writes `corners`.
struct SlopeAdjointProblem : SlopeProblem {
  // On a GPU: how many blocks share a box, and a workspace of [batch, rois, parts, 4] for their
  // sums.
  int64_t parts = 1;
  void* shares = nullptr;
};

// A weight, and its derivatives in the low and the high corner of its axis.
template <class Real>
struct Sloped {
  Real value, by_low, by_high;

  ROIPOOL_INLINE Sloped operator+(const Sloped& other) const {
    return {value + other.value, by_low + other.by_low, by_high + other.by_high};
  }
};

template <class Real>
ROIPOOL_INLINE bool matters(const Sloped<Real>& weight) {
  return weight.value > 0 || weight.by_low != 0 || weight.by_high != 0;
}

// Calls visit(corner, the derivative of a cell's weight in it) for x1, y1, x2 and y2. Callers
// must pass over a cell whose derivative is 0, so that a NaN in it spoils no other.
template <class Real, class Visit>
ROIPOOL_INLINE void for_corners(const Sloped<Real>& y, const Sloped<Real>& x, const Visit& visit) {
  visit(0, y.value * x.by_low);
  visit(1, y.by_low * x.value);
  visit(2, y.value * x.by_high);
  visit(3, y.by_high * x.value);
}

template <class Real>
ROIPOOL_INLINE Real weight_tangent(const Sloped<Real>& y, const Sloped<Real>& x,
                                   const Real* corners) {
  Real sum = 0;
  for_corners(y, x, [&](int corner, Real slope) { sum += slope * corners[corner]; });
  return sum;
}

template <class Real>
struct SlopeAxis : AlignAxis<Real> {
  Real scale;
  Real stretch;  // 1 / bins; or 0 if the extent was raised to 1, and only follows the low corner

  template <class Emit>
  ROIPOOL_INLINE void for_taps(int32_t bin, Range window, const Emit& emit) const {
    TapMerger<Sloped<Real>, Emit> taps{window, emit};
    this->for_samples(bin, window, [&](Real t, Real share, Real lower) {
      const Between<Real> place = this->between(t);
      const Real in_bin = (lower + Real{0.5}) / this->samples;
      const Real along =
          (static_cast<Real>(bin) + (this->step < 0 ? 1 - in_bin : in_bin)) * stretch;
      const Real slope = t >= 0 && place.cell < this->length - 1 ? share * scale : 0;
      const Real by_low = slope * (1 - along);
      const Real by_high = slope * along;
      taps.add(place.cell, {place.weight(0) * share, -by_low, -by_high},
               {place.weight(1) * share, by_low, by_high});
    });
    taps.finish();
  }
};

struct Slopes {
  template <class Real>
  ROIPOOL_INLINE static SeparableBox<SlopeAxis<Real>> box(const AlignProblem& problem,
                                                          int64_t index) {
    const AlignBox<Real> box = align_box<Real>(problem, index);
    if (box.kind != BoxKind::kLive) return {BoxKind::kBlank, 0, 0, {}, {}};
    const AlignLevel& level = problem.levels[box.level];
    const auto sloped = [&](const AlignAxis<Real>& samples, int axis, int32_t bins) {
      const bool stretches =
          problem.aligned || side_of<Real>(problem, level, index, axis).extent >= 1;
      return SlopeAxis<Real>{samples, static_cast<Real>(level.scale),
                             stretches ? 1 / static_cast<Real>(bins) : 0};
    };
    return {box.kind, box.level, box.image, sloped(box.y, 1, problem.regions.bins_y),
            sloped(box.x, 0, problem.regions.bins_x)};
  }
};

}  // namespace roipool
