// A level is one way to judge a detection, such as one threshold within one range of area.
// A detection's verdicts are a bit for each level: level `l` is bit `l % 8` of byte `l / 8`.
#pragma once

#include "common/portable.h"

namespace roipool {

ROIPOOL_INLINE int64_t bytes_for_levels(int64_t levels) { return ceil_div(levels, 8); }

}  // namespace roipool
