// Counting the pixels that masks share: the problem that the CPU kernel is given.
#pragma once

#include "common/sharing.h"

namespace roipool {

struct Masks {
  int64_t count;  // in each batch entry
  Sharing sharing;
  const std::uint8_t* bytes;  // [entries, count, pixels]; any but 0 is true
  int32_t* areas;             // a result, [batch, count]
};

struct MaskCountsProblem {
  int64_t batch, pixels;
  Masks a, b;
  int32_t* shared;  // [batch, a.count, b.count]
};

}  // namespace roipool
