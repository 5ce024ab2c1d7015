// The angle of a rotated box. Measured from the box's centre, the point (u, v) of the box's own
// frame lies at (u cos + v sin, -u sin + v cos).
#pragma once

#include <cmath>

#include "common/portable.h"

namespace roipool {

template <class Real>
struct Turn {
  Real cos, sin;

  // Exact at every multiple of 90 degrees.
  ROIPOOL_INLINE static Turn of(Real degrees) {
    int quarters = 0;
    const Real rest = std::remquo(degrees, Real{90}, &quarters) * Real(0.017453292519943295);
    const Real c = std::cos(rest);
    const Real s = std::sin(rest);
    const Turn turn = (quarters & 1) == 0 ? Turn{c, s} : Turn{-s, c};
    return (quarters & 2) == 0 ? turn : Turn{-turn.cos, -turn.sin};
  }
};

// Half the width and height of a box. `turned` gives the reach of the upright box around this box
// once it is turned. The result does not depend on the direction of the turn.
template <class Values>
struct Reach {
  Values x, y;

  ROIPOOL_INLINE Reach turned(Values cos, Values sin) const {
    return {absolute(x * cos) + absolute(y * sin), absolute(x * sin) + absolute(y * cos)};
  }
};

}  // namespace roipool
