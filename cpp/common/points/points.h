// Weighted sums of bilinear reads at given points: the problems, and one point's geometry.
//
// The values are [batch, cells, heads, channels], with the levels' cells one level after another.
// A "row" is one head of one query. A row has the same number of points on every level. Its result
// is the sum of what those points read, each read times its point's weight.
#pragma once

#include "common/sampling/taps.h"

namespace roipool {

// So that the index of a corner just off the map still fits in 32 bits.
constexpr int64_t kMaxPointCells = 1 << 30;

// A point (x, y) lies at (x * scale_x - offset, y * scale_y - offset), in cells.
template <class Reals, class Integers>
struct PointLevel {
  Integers first_cell, height, width;
  Reals scale_x, scale_y;
};

struct PointGeometry {
  Element element;
  int64_t batch, cells, heads, channels, queries;
  int32_t level_count;
  int64_t level_points;  // in one row
  PointLevel<double, int32_t> levels[kMaxLevels];
  double offset;
  bool clips;           // whether a point off the map reads the border, and not zeros
  const void* points;   // [rows, levels, level_points, 2] of the geometry type
  const void* weights;  // [rows, levels, level_points] of that type; null if all are 1

  ROIPOOL_INLINE int64_t rows() const { return batch * queries * heads; }
  ROIPOOL_INLINE int64_t row_points() const { return level_count * level_points; }
  ROIPOOL_INLINE int64_t cell_stride() const { return heads * channels; }
  ROIPOOL_INLINE int64_t value_count() const { return batch * cells * cell_stride(); }

  // Where a row's head of its entry's first cell lies, in an array of [batch, cells, heads].
  ROIPOOL_INLINE int64_t first_head(int64_t row) const {
    return row / (queries * heads) * cells * heads + row % heads;
  }

  template <class Real>
  ROIPOOL_INLINE PointLevel<Real, IntegerLike<Real>> level(int32_t index) const {
    const auto& given = levels[index];
    return {given.first_cell, given.height, given.width, static_cast<Real>(given.scale_x),
            static_cast<Real>(given.scale_y)};
  }
};

// Writes the sums, [rows, channels]. With tangents of the points and weights, it writes the sums'
// tangent instead.
struct PointsProblem : PointGeometry {
  const void* values;
  void* sums;
  const void* point_tangents = nullptr;
  const void* weight_tangents = nullptr;
};

// From the sums' cotangent to the gradients of the points and weights.
struct PointsSlopeAdjointProblem : PointGeometry {
  const void* values;
  const void* cotangent;
  void* point_gradient;
  void* weight_gradient;
};

// From the sums' cotangent to the gradient of the values.
struct PointsAdjointProblem : PointGeometry {
  const void* cotangent;
  void* gradient;
};

// PointsAdjointProblem with workspaces, for adding up in fixed point.
struct FixedPointsAdjointProblem : PointsAdjointProblem {
  unsigned long long* words;  // for each value: one, or two for float64
  int32_t* exponents;         // [batch, cells, heads]
};

// A point, or its tangent or gradient.
template <class Reals>
struct WeightedPoint {
  Reals x, y, weight;
};

// The numbers that a Stencil computes with. The CPU has a similar struct for vectors of points.
template <class Scalar>
struct OnePoint {
  using Real = Scalar;
  using Reals = Scalar;
  using Integers = IntegerLike<Scalar>;

  template <class To, class From>
  ROIPOOL_INLINE static To cast(From value) {
    return static_cast<To>(value);
  }
};

// The four cells around a point, as corners 0 to 3, row by row. The class has no branch on its
// data, so that it serves for a vector of points too.
template <class Lanes>
class Stencil {
 public:
  using Real = typename Lanes::Real;
  using Reals = typename Lanes::Reals;
  using Integers = typename Lanes::Integers;

  ROIPOOL_INLINE Stencil(const PointGeometry& geometry, const PointLevel<Reals, Integers>& level,
                         const WeightedPoint<Reals>& point)
      : fill_(point.x * 0 + point.y * 0 + 0),
        weight_(fill_ == 0 ? point.weight : Reals{}),
        y_(axis(geometry, point.y, level.scale_y, level.height)),
        x_(axis(geometry, point.x, level.scale_x, level.width)),
        width_(level.width),
        first_cell_(level.first_cell + y_.place.cell * level.width + x_.place.cell) {}

  // The corner's cell, or -1 if it is off the map. Derivatives in the point read these cells.
  ROIPOOL_INLINE Integers cell(int corner) const {
    const Integers index = first_cell_ + corner / 2 * width_ + corner % 2;
    return (y_.is_on_map(corner / 2) & x_.is_on_map(corner % 2)) ? index : Integers{} - 1;
  }

  // Like `cell`, but also -1 if the corner has no share, because the point lies exactly on the line
  // through the opposite corners. A NaN in such a cell must not reach the result.
  ROIPOOL_INLINE Integers cell_with_share(int corner) const {
    return (y_.has_share(corner / 2) & x_.has_share(corner % 2)) ? cell(corner) : Integers{} - 1;
  }

  ROIPOOL_INLINE Reals weight(int corner) const { return weight_ * share(corner); }

  // The weight to give to a zero that stands in for a corner which is not read. The first corner's
  // weight makes the sum 0, or NaN if the point is not finite. The other corners' weight is -0,
  // which changes no sum: so a sum that starts at -0 copies a cell bit for bit.
  ROIPOOL_INLINE Reals weight_of_blank(int corner) const { return corner == 0 ? fill_ : -Reals{}; }

  ROIPOOL_INLINE Reals weight_tangent(int corner, const WeightedPoint<Reals>& tangent) const {
    const WeightedPoint<Reals> by = slopes(corner);
    return by.x * tangent.x + by.y * tangent.y + by.weight * tangent.weight;
  }

  // The point's gradient. `products` has each corner's values times the cotangent, summed over the
  // channels. A cell counts only where its weight has a slope, so that a NaN in it spoils no other
  // derivative.
  ROIPOOL_INLINE WeightedPoint<Reals> gradient(const Reals (&products)[4]) const {
    WeightedPoint<Reals> total{};
    ROIPOOL_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const WeightedPoint<Reals> by = slopes(corner);
      const auto is_read = cell(corner) >= 0;
      total.x += (is_read & (by.x != 0)) ? by.x * products[corner] : Reals{};
      total.y += (is_read & (by.y != 0)) ? by.y * products[corner] : Reals{};
      total.weight += (is_read & (by.weight != 0)) ? by.weight * products[corner] : Reals{};
    }
    return total;
  }

 private:
  struct Axis {
    Between<Reals, Integers> place;
    Integers length;
    Reals speed;  // how far the place moves with the point

    ROIPOOL_INLINE auto is_on_map(int step) const {
      return (place.cell + step >= 0) & (place.cell + step < length);
    }
    ROIPOOL_INLINE auto has_share(int step) const {
      return step == 0 ? place.fraction >= 0 : place.fraction > 0;
    }
    ROIPOOL_INLINE Reals slope(int step) const { return step == 0 ? -speed : speed; }
  };

  ROIPOOL_INLINE Axis axis(const PointGeometry& geometry, Reals coordinate, Reals scale,
                           Integers length) const {
    const Reals off_map = Reals{} - 2;
    const Reals end = Lanes::template cast<Reals>(length);
    Reals t = coordinate * scale - static_cast<Real>(geometry.offset);
    Reals speed = scale;
    if (geometry.clips) {
      speed = ((t >= 0) & (t < end - 1)) ? scale : Reals{};
      t = clip(t, Reals{}, end - 1);
    }
    t = ((fill_ == 0) & (t > off_map) & (t < end)) ? t : off_map;
    const auto toward_zero = Lanes::template cast<Integers>(t);
    const Integers cell =
        Lanes::template cast<Reals>(toward_zero) > t ? toward_zero - 1 : toward_zero;
    return {{cell, t - Lanes::template cast<Reals>(cell)}, length, speed};
  }

  ROIPOOL_INLINE Reals share(int corner) const {
    return y_.place.weight(corner / 2) * x_.place.weight(corner % 2);
  }

  // The derivatives of weight(corner).
  ROIPOOL_INLINE WeightedPoint<Reals> slopes(int corner) const {
    return {weight_ * y_.place.weight(corner / 2) * x_.slope(corner % 2),
            weight_ * x_.place.weight(corner % 2) * y_.slope(corner / 2), share(corner)};
  }

  Reals fill_;  // 0, or NaN if the point is not finite
  Reals weight_;
  Axis y_, x_;
  Integers width_, first_cell_;
};

// What a pass reads at a corner: a cell or -1, and the weight of that cell or of a zero.
template <class Lanes>
struct Corner {
  typename Lanes::Integers cell;
  typename Lanes::Reals weight;

  ROIPOOL_INLINE static Corner of_sum(const Stencil<Lanes>& stencil, int corner) {
    const auto cell = stencil.cell_with_share(corner);
    return {cell, cell >= 0 ? stencil.weight(corner) : stencil.weight_of_blank(corner)};
  }

  ROIPOOL_INLINE static Corner of_tangent(const Stencil<Lanes>& stencil, int corner,
                                          const WeightedPoint<decltype(weight)>& tangent) {
    const auto cell = stencil.cell(corner);
    const auto change = stencil.weight_tangent(corner, tangent);
    const auto is_read = (cell >= 0) & (change != 0);
    return {is_read ? cell : typename Lanes::Integers{} - 1, is_read ? change : decltype(weight){}};
  }
};

}  // namespace roipool
