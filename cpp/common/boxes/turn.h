// The angle of a rotated box. Its point (u, v) lies at (u cos + v sin, -u sin + v cos).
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

// Half the sides of the upright box around a turned one, in either's frame.
template <class Values>
struct Reach {
  Values x, y;

  ROIPOOL_INLINE Reach turned(Values cos, Values sin) const {
    return {absolute(x * cos) + absolute(y * sin), absolute(x * sin) + absolute(y * cos)};
  }
};

}  // namespace roipool
