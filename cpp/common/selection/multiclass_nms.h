// NMS within each class of a table of scores: the problem that the CPU kernel is given.
#pragma once

#include "common/selection/nms.h"

namespace roipool {

// It ranks the scores itself, and has no `order`. `candidates` is the most that are visited.
struct MulticlassProblem : SuppressProblem {
  Element score_element;
  const void* scores;            // [batch, count]
  const void* score_thresholds;  // [batch], of the scores' type; NaN for none
  const Boolean* valid;          // for each score, or for each row of them
  bool valid_by_rows;
  bool is_rotated;
};

}  // namespace roipool
