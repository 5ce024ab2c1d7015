// The task-aligned assigner: the problem that the CPU kernel is given.
#pragma once

#include "common/element.h"

namespace roipool {

struct TaskAlignedProblem {
  Element element;  // the type of the boxes and the points
  Element score_element;
  int64_t batch, rows, classes, truths;
  const void* scores;     // [batch, rows, classes]
  const void* boxes;      // [batch, rows, 4]
  const void* points;     // [batch, rows, 2]
  const void* truth;      // [batch, truths, 4]
  const int32_t* labels;  // [batch, truths]; a label out of range marks padding
  int32_t* indices;       // [batch, rows]
  void* weights;          // [batch, rows]
  int64_t per_truth;
  double alpha, beta, min_side;
};

}  // namespace roipool
