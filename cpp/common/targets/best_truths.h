// Each box's truth of highest IoU: the problem that the CPU kernel is given.
#pragma once

#include "common/element.h"

namespace roipool {

struct BestTruthsProblem {
  Element element;
  int64_t batch, rows, truths;
  const void* boxes;     // [batch, rows, 4]
  const void* truth;     // [batch, truths, 4]
  const Boolean* valid;  // [batch, truths]
  void* best;            // [batch, rows]: the highest IoU; minus infinity if no truth is valid
  int32_t* indices;      // [batch, rows]: the first truth that has that IoU, or -1
  // [batch, rows]: if `with_ties`, whether the box ties for some truth's highest IoU, and that IoU
  // is above 0.
  Boolean* is_closest;
  bool with_ties;
};

}  // namespace roipool
