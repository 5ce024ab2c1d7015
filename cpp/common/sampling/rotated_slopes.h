// The derivative of rotated RoI Align in a box's centre, sides and angle.
//
// Each of those five numbers moves a sample over the map at some velocity. A cell's weight then
// changes by that velocity times the slope of bilinear interpolation, in x and in y.
#pragma once

#include "common/sampling/align_slopes.h"
#include "common/sampling/rotated_align.h"

namespace roipool {

template <class Real>
struct SlopedTurnedBins : TurnedBins<Real> {
  Real scale;
  int32_t bins_y, bins_x;

  // Calls visit(y, x, CellSlopes) for the cells of the window around each sample that
  // `for_samples_from` visits, and returns the result of `for_samples_from`.
  template <class Visit, class IsFull>
  ROIPOOL_INLINE int64_t for_slopes_from(int64_t first, int32_t bin_y, int32_t bin_x,
                                         const Window& cells, const Visit& visit,
                                         const IsFull& is_full) const {
    constexpr auto kRadiansInADegree = static_cast<Real>(3.14159265358979323846 / 180);
    const Real cos = this->turn.cos;
    const Real sin = this->turn.sin;
    return this->for_samples_from(
        first, bin_y, bin_x, cells, is_full, [&](TurnedSample<Real> sample) {
          // How fast the box's width and its height move the sample along the box's own axes.
          const Real by_width = scale * from_the_centre(this->u, bins_x, bin_x, sample.across);
          const Real by_height = scale * from_the_centre(this->v, bins_y, bin_y, sample.down);
          // The sample's offset from the centre. Turning moves the sample at right angles to it.
          const Real across = this->u.position(bin_x, static_cast<Real>(sample.across));
          const Real down = this->v.position(bin_y, static_cast<Real>(sample.down));
          const Real turning_x = kRadiansInADegree * (down * cos - across * sin);
          const Real turning_y = -kRadiansInADegree * (down * sin + across * cos);

          const Between<Real> row = this->v.between(sample.y);
          const Between<Real> column = this->u.between(sample.x);
          const Real slope_y = this->v.has_slope(sample.y, row) ? sample.share : 0;
          const Real slope_x = this->u.has_slope(sample.x, column) ? sample.share : 0;
          ROIPOOL_UNROLL
          for (int k = 0; k < 4; ++k) {
            const Real in_x = row.weight(k / 2) * (k % 2 == 0 ? -slope_x : slope_x);
            const Real in_y = column.weight(k % 2) * (k / 2 == 0 ? -slope_y : slope_y);
            if ((in_x == 0 && in_y == 0) || !cells.y.contains(row.cell + k / 2) ||
                !cells.x.contains(column.cell + k % 2)) {
              continue;
            }
            visit(
                row.cell + k / 2, column.cell + k % 2,
                CellSlopes<Real, 5>{
                    {scale * in_x, scale * in_y, by_width * (in_x * cos - in_y * sin),
                     by_height * (in_x * sin + in_y * cos), in_x * turning_x + in_y * turning_y}});
          }
        });
  }

  // A sample's place along one of the box's axes, from -1/2 to 1/2.
  ROIPOOL_INLINE static Real from_the_centre(const AlignAxis<Real>& axis, int32_t bins, int32_t bin,
                                             int32_t sample) {
    const Real in_bin = (static_cast<Real>(sample) + Real{0.5}) / axis.samples;
    return (static_cast<Real>(bin) + in_bin) / static_cast<Real>(bins) - Real{0.5};
  }
};

struct RotatedSlopes {
  static constexpr int kNumbers = 5;

  template <class Real>
  ROIPOOL_INLINE static SlopedTurnedBins<Real> box(const AlignProblem& problem, int64_t index) {
    const TurnedBins<Real> bins = Rotated::box<Real>(problem, index);
    return {bins, static_cast<Real>(problem.levels[bins.level].scale), problem.regions.bins_y,
            problem.regions.bins_x};
  }

  // Calls visit(y, x, CellSlopes) for the cells of the window around each sample of a bin.
  template <class Box, class Visit>
  ROIPOOL_INLINE static void for_slopes(const Box& box, int32_t bin_y, int32_t bin_x,
                                        const Window& cells, const Visit& visit) {
    box.for_slopes_from(0, bin_y, bin_x, cells, visit, [] { return false; });
  }
};

}  // namespace roipool
