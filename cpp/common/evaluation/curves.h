// Precision by recall over a whole data set: the problems that the CPU kernels are given.
#pragma once

#include "common/element.h"
#include "common/evaluation/levels.h"

namespace roipool {

// The curve of each level and class. A curve has the best precision at each recall or beyond.
struct CurvesProblem {
  Element score_element;
  int64_t detections, levels, classes, steps;
  int64_t bytes;                            // of a detection's verdicts, enough for the levels
  const void* scores;                       // [detections]; of equal scores, the first comes first
  const int32_t* labels;                    // [detections]; those that are no class take no part
  const std::uint8_t *positive, *negative;  // [detections, bytes]
  const int64_t* truths;                    // [levels, classes]
  const double* recalls;                    // [steps], from 0 to 1

  double* precision;  // [levels, classes, steps]; 0 at a recall that is not reached
  int64_t* found;     // [levels, classes]: how many detections are positive

  // The results below are wanted all together, or are all null.
  double* area = nullptr;         // [levels, classes]: under the whole curve
  int32_t* reached_by = nullptr;  // [levels, classes, steps]: a detection, or -1
  int32_t* order = nullptr;       // [detections]: by falling score. All must take part.
  // [detections]: the sum of the classes' F1 at the first level, with `order` kept up to there.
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
