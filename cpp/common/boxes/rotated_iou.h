// The overlap of rotated boxes: the problems that kernels are given, and the rule.
#pragma once

#include "common/boxes/overlap.h"
#include "common/boxes/turn.h"

namespace roipool {

// --8<-- [start:problem]
struct RotatedIouProblem {
  Element element;
  int64_t batch, rows, columns;
  const void *a, *b;  // [batch, rows, 5] and [batch, columns, 5]
  void* iou;          // [batch, rows, columns]
};
// --8<-- [end:problem]

// The reach is half the width and height of the upright box around the rotated box. The reach is
// NaN for a box that overlaps nothing.
template <class Values>
struct RotatedBox {
  Values x, y, reach_x, reach_y, half_width, half_height, cos, sin, area;
};

// The intersection of two boxes is found without clipping polygons. In the first box's frame, that
// box is upright around the origin. Each point of the second box's outline is pressed into the
// first box, by clamping its coordinates. The pressed outline encloses exactly the intersection,
// and the shoelace formula gives its area. No step asks whether two points are the same, which is
// the test that fails for boxes that nearly coincide.
//
// Returns twice the area that the edge from p to q adds to the pressed outline. The pressed edge
// bends where the edge crosses the lines through the sides of `box`.
template <class Values>
ROIPOOL_INLINE Values pressed_edge(const Reach<Values>& box, Values px, Values py, Values qx,
                                   Values qy) {
  const Values dx = qx - px;
  const Values dy = qy - py;
  const auto crossing = [](Values distance, Values length) {
    const Values t = distance / length;
    return t > 0 ? lesser(t, Values{} + 1) : Values{};
  };
  const Values left = crossing(-box.x - px, dx);
  const Values right = crossing(box.x - px, dx);
  const Values top = crossing(-box.y - py, dy);
  const Values bottom = crossing(box.y - py, dy);
  const Values enters = greater(lesser(left, right), lesser(top, bottom));
  const Values leaves = lesser(greater(left, right), greater(top, bottom));
  const Values bends[4]{lesser(lesser(left, right), lesser(top, bottom)), lesser(enters, leaves),
                        greater(enters, leaves),
                        greater(greater(left, right), greater(top, bottom))};
  Values x = clip(px, -box.x, box.x);
  Values y = clip(py, -box.y, box.y);
  Values sum{};
  ROIPOOL_UNROLL
  for (int i = 0; i < 5; ++i) {
    const Values next_x = clip(i < 4 ? px + bends[i % 4] * dx : qx, -box.x, box.x);
    const Values next_y = clip(i < 4 ? py + bends[i % 4] * dy : qy, -box.y, box.y);
    sum += x * next_y - next_x * y;
    x = next_x;
    y = next_y;
  }
  return sum;
}

// Like OverlapRule, but for rows of (cx, cy, w, h, degrees).
template <class Number>
struct RotatedRule {
  using Real = Number;
  template <class Values>
  using Shape = RotatedBox<Values>;
  static constexpr int kNumbers = 5;

  Real threshold;
  Real border;  // always 0: only so that one initialiser serves every rule

  ROIPOOL_INLINE RotatedBox<Real> box(const Real* row) const {
    const Real area = row[2] * row[3];
    if (!(row[2] > 0 && area > 0 && is_finite(area) && is_finite(row[4]))) {
      return {0, 0, not_a_number<Real>(), not_a_number<Real>(), 0, 0, 0, 0, 0};
    }
    const auto turn = Turn<Real>::of(row[4]);
    const Reach<Real> half{row[2] / 2, row[3] / 2};
    const Reach<Real> reach = half.turned(turn.cos, turn.sin);
    return {row[0], row[1], reach.x, reach.y, half.x, half.y, turn.cos, turn.sin, area};
  }

  ROIPOOL_INLINE bool can_overlap(const RotatedBox<Real>& box) const {
    return box.area > 0 && is_finite(box.x) && is_finite(box.y);
  }

  // The area shared by the upright boxes around `a` and `b`. It is computed from the differences of
  // the centres, which stay exact far from the origin.
  template <class Values>
  ROIPOOL_INLINE Values most_shared(const RotatedBox<Values>& a,
                                    const RotatedBox<Values>& b) const {
    const auto along = [](Values distance, Values first, Values second) {
      return greater(Values{},
                     lesser(first + second - absolute(distance), 2 * lesser(first, second)));
    };
    return along(b.x - a.x, a.reach_x, b.reach_x) * along(b.y - a.y, a.reach_y, b.reach_y);
  }

  template <class Values>
  ROIPOOL_INLINE Values iou(const RotatedBox<Values>& a, const RotatedBox<Values>& b,
                            Values most) const {
    // Move `b` into the frame of `a`.
    const Values u = (b.x - a.x) * a.cos - (b.y - a.y) * a.sin;
    const Values v = (b.x - a.x) * a.sin + (b.y - a.y) * a.cos;
    const Values sin = b.sin * a.cos - b.cos * a.sin;
    const Values cos = sin == 0 ? Values{} + 1 : b.cos * a.cos + b.sin * a.sin;
    const Reach<Values> first{a.half_width, a.half_height};
    const Reach<Values> second{b.half_width, b.half_height};

    // If the line through a side of either box separates the boxes, their IoU is exactly 0.
    const Reach<Values> around_second = second.turned(cos, sin);
    const Reach<Values> around_first = first.turned(cos, sin);
    const Values gap = greater(greater(absolute(u) - (first.x + around_second.x),
                                       absolute(v) - (first.y + around_second.y)),
                               greater(absolute(u * cos - v * sin) - (second.x + around_first.x),
                                       absolute(u * sin + v * cos) - (second.y + around_first.y)));

    Values x[4], y[4];
    ROIPOOL_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Values across = i == 1 || i == 2 ? second.x : -second.x;
      const Values down = i >= 2 ? second.y : -second.y;
      x[i] = u + (across * cos + down * sin);
      y[i] = v + (down * cos - across * sin);
    }
    Values twice{};
    for (int i = 0; i < 4; ++i)
      twice += pressed_edge(first, x[i], y[i], x[(i + 1) % 4], y[(i + 1) % 4]);
    const Values shared = lesser(twice / 2, lesser(a.area, b.area));
    const Values ratio = shared / (a.area + (b.area - shared));
    return ((most > 0) & (gap < 0) & (ratio > 0)) ? ratio : Values{};
  }
};

}  // namespace roipool
