// The evaluator's matching, at all levels at once: the problem that the CPU kernel is given.
#pragma once

#include "common/element.h"
#include "common/evaluation/levels.h"

namespace roipool {

// Level `range * thresholds + threshold` matches within each class. The last level leaves the
// classes out, for the confusion matrix, and has the first range and the first threshold.
struct JudgeProblem {
  Element element, score_element;
  int64_t batch, detections, truths, ranges, thresholds;
  int64_t limit;  // the last level judges only detections whose rank is below this
  bool by_voc_rule;

  // Either `boxes` and `truth_boxes` are given, or `overlaps` is.
  const void* boxes = nullptr;        // [batch, detections, 4]
  const void* truth_boxes = nullptr;  // [batch, truths, 4]
  const void* overlaps = nullptr;     // [batch, detections, truths]

  const void* scores;              // [batch, detections]
  const int32_t* classes;          // [batch, detections]
  const Boolean* valid;            // [batch, detections]
  const Boolean* may_be_negative;  // [batch, ranges, detections]
  const int32_t* truth_classes;    // [batch, truths]
  const Boolean* truth_valid;      // [batch, truths]
  const Boolean* crowd;            // [batch, truths]
  const Boolean* must_be_found;    // [batch, ranges, truths]
  const void* threshold_values;    // [batch, thresholds], above 0 and of the overlaps' type

  int32_t* ranks;            // [batch, detections]: the place by score within its class, or -1
  int32_t* partner_classes;  // [batch, detections]: its truth's class at the last level, or 0
  std::uint8_t *positive, *negative;  // [batch, detections, bytes_for_levels(levels())]

  int64_t levels() const { return ranges * thresholds + 1; }
};

}  // namespace roipool
