// R-FCN's two poolers, in which each bin reads channels of its own.
#pragma once

#include "common/sampling/align.h"

namespace roipool {

struct PsAlign : Upright {
  static constexpr bool kIsPositionSensitive = true;
};

// Bins that average whole cells.
template <class Real>
struct AverageAxis {
  Real start, step;
  int32_t length;

  // The cells under bins [begin, end).
  ROIPOOL_INLINE Range cells(int32_t begin, int32_t end) const {
    const auto on_map = [&](Real t) {
      return static_cast<int32_t>(clip(t, Real{0}, static_cast<Real>(length)));
    };
    return {on_map(std::floor(static_cast<Real>(begin) * step + start)),
            on_map(std::ceil(static_cast<Real>(end) * step + start))};
  }

  ROIPOOL_INLINE Range cells(int32_t bins) const { return cells(0, bins); }

  ROIPOOL_INLINE double most_taps(int32_t bins, Range all_cells) const {
    return all_cells.size() + bins;
  }

  template <class Emit>
  ROIPOOL_INLINE void for_taps(int32_t bin, Range window, const Emit& emit) const {
    const Range own = cells(bin, bin + 1);
    const Real weight = 1 / static_cast<Real>(greater(own.size(), 1));
    for (int32_t cell = greater(own.begin, window.begin); cell < lesser(own.end, window.end);
         ++cell) {
      emit(Tap<Real>{cell, weight});
    }
  }
};

struct PsPool {
  static constexpr int kNumbers = 4;
  static constexpr bool kIsPositionSensitive = true;

  template <class Real>
  ROIPOOL_INLINE static SeparableBox<AverageAxis<Real>> box(const AlignProblem& problem,
                                                            int64_t index) {
    const AlignLevel* const level = level_of(problem, index);
    if (level == nullptr) return {BoxKind::kBlank, 0, 0, {}, {}};
    const Real* const corners = static_cast<const Real*>(problem.boxes) + 4 * index;
    const auto scale = static_cast<Real>(level->scale);
    const MapShape& map = level->map;
    AverageAxis<Real> axes[2];
    for (int i = 0; i < 2; ++i) {
      const Real start = std::round(corners[i]) * scale;
      const Real extent = (std::round(corners[i + 2]) + 1) * scale - start;
      if (!is_finite(extent)) return {BoxKind::kNotFinite, 0, 0, {}, {}};
      const auto bins = static_cast<Real>(i == 0 ? problem.regions.bins_x : problem.regions.bins_y);
      axes[i] = {start, greater(extent, Real(0.1)) / bins, i == 0 ? map.width : map.height};
    }
    return {BoxKind::kLive, problem.level[index], image_of(problem, map, index), axes[1], axes[0]};
  }
};

}  // namespace roipool
