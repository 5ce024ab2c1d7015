// Precision by recall over a whole data set: the problems that the CPU kernels are given.
#pragma once

#include "common/element.h"
#include "common/evaluation/levels.h"

namespace roipool {

// The curve of each level and class. A curve has the best precision at each recall or beyond.
struct CurvesProblem {
  Element score_element;
  int64_t detections, levels, classes, steps;
  int64_t bytes;                            // the size of one detection's verdicts: a bit a level
  const void* scores;                       // [detections]; a tie goes to the lower index
  const int32_t* labels;                    // [detections]; a label out of range takes no part
  const std::uint8_t *positive, *negative;  // [detections, bytes]
  const int64_t* truths;                    // [levels, classes]
  const double* recalls;                    // [steps], from 0 to 1

  double* precision;  // [levels, classes, steps]; 0 at a recall that is not reached
  int64_t* found;     // [levels, classes]: how many detections are positive

  // The results below are either all wanted or all null.
  double* area = nullptr;  // [levels, classes]: the area under the whole curve
  // [levels, classes, steps]: the detection that first reaches each recall, or -1.
  int32_t* reached_by = nullptr;
  // [detections]: the detections by falling score. Every label must then be in range.
  int32_t* order = nullptr;
  // [detections]: element `i` is the sum of the classes' F1 at the first level, if only the
  // detections `order[0]` to `order[i]` are kept.
  double* f1_sums = nullptr;
};

struct AveragePrecisionProblem {
  Element score_element;
  int64_t batch, images, detections, levels, classes;
  const Boolean *positive, *negative;  // [batch, images, levels, detections]
  const void* scores;                  // [batch, images * detections]
  const int32_t* labels;               // [batch, images * detections]
  const int32_t* truths;               // [batch, classes]
  float* averages;                     // [batch, levels, classes]
};

}  // namespace roipool
