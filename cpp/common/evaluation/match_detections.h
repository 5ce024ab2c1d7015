// COCO's matching: the problem that the CPU kernel is given.
#pragma once

#include "common/element.h"

namespace roipool {

// A detection's outcome is its truth's index, or one of the two constants below.
constexpr int32_t kNegative = -1;
constexpr int32_t kNeither = -2;

struct MatchDetectionsProblem {
  Element element, score_element;
  int64_t batch, detections, truths, levels;
  const void* overlaps;          // [batch, detections, truths]
  const void* scores;            // [batch, detections]
  const void* thresholds;        // [batch, levels], of the overlaps' type
  const int32_t* classes;        // [batch, detections]
  const int32_t* truth_classes;  // [batch, truths]
  const Boolean* valid;          // [batch, detections]
  // [batch, truths]
  const Boolean *truth_valid, *ignored, *crowd;
  int32_t* outcomes;  // [batch, levels, detections]
};

}  // namespace roipool
