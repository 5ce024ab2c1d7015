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

// The slope problem and its adjoint for the other samplers. `Sloping` is `Slopes` if each bin has
// channels of its own, or `RotatedSlopes`. On a GPU, `shares` is a workspace for each bin's share
// of a gradient.
template <class Sloping>
struct BoxSlopeProblem : SlopeProblem {};

template <class Sloping>
struct BoxSlopeAdjointProblem : SlopeProblem {
  Bytes shares;
};

// The derivatives of a cell's weight in the numbers of its box. Callers must pass over a derivative
// of 0, so that a NaN in the cell spoils no other derivative.
template <class Real, int kNumbers>
struct CellSlopes {
  Real by[kNumbers];

  ROIPOOL_INLINE Real weight_tangent(const Real* box_tangent) const {
    Real sum = 0;
    ROIPOOL_UNROLL
    for (int number = 0; number < kNumbers; ++number) sum += by[number] * box_tangent[number];
    return sum;
  }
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

// The derivatives of a cell's weight in x1, y1, x2 and y2, from the cell's weights along the two
// axes.
template <class Real>
ROIPOOL_INLINE CellSlopes<Real, 4> corner_slopes(const Sloped<Real>& y, const Sloped<Real>& x) {
  return {{y.value * x.by_low, y.by_low * x.value, y.value * x.by_high, y.by_high * x.value}};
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
      const Real slope = this->has_slope(t, place) ? share * scale : 0;
      const Real by_low = slope * (1 - along);
      const Real by_high = slope * along;
      taps.add(place.cell, {place.weight(0) * share, -by_low, -by_high},
               {place.weight(1) * share, by_low, by_high});
    });
    taps.finish();
  }
};

struct Slopes {
  static constexpr int kNumbers = 4;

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

  // Calls visit(y, x, CellSlopes) for each cell of the window that is in a bin.
  template <class Box, class Visit>
  ROIPOOL_INLINE static void for_slopes(const Box& box, int32_t bin_y, int32_t bin_x,
                                        const Window& cells, const Visit& visit) {
    box.for_pairs(bin_y, bin_x, cells, [&](int32_t y, int32_t x, auto down, auto across) {
      visit(y, x, corner_slopes(down, across));
    });
  }
};

}  // namespace roipool
