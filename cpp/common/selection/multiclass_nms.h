// NMS within each class of a table of scores: the problem that the CPU kernel is given.
#pragma once

#include "common/selection/nms.h"

namespace roipool {

// The kernel ranks the scores itself, so `order` is not used. `candidates` is the most scores that
// the kernel visits.
struct MulticlassProblem : SuppressProblem {
  Element score_element;
  const void* scores;            // [batch, count]
  const void* score_thresholds;  // [batch], of the scores' type; NaN for none
  const Boolean* valid;          // a flag for each score, or each row if `valid_by_rows`
  bool valid_by_rows;
  bool is_rotated;
};

}  // namespace roipool
