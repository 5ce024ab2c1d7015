// The custom calls of the evaluator's matching: one for boxes, and one for any overlaps.
#pragma once

#include "common/evaluation/judge.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

// Parses the arguments that both calls have. `labels` are the operands after the boxes or the
// overlaps.
inline JudgeProblem judge_problem(const Batch& batch, Element element, RemainingArgs labels,
                                  RemainingRets results, int64_t limit, bool by_voc_rule) {
  const Buffer scores = at(labels, 0);
  const Buffer must_be_found = at(labels, 7);
  const Buffer thresholds = at(labels, 8);
  JudgeProblem problem{};
  problem.element = element;
  problem.score_element = element_of(scores);
  problem.batch = batch.size();
  const int64_t detections = problem.detections = from_end(scores, 1);
  const int64_t truths = problem.truths = from_end(must_be_found, 1);
  const int64_t ranges = problem.ranges = from_end(must_be_found, 2);
  problem.thresholds = from_end(thresholds, 1);
  problem.limit = limit;
  problem.by_voc_rule = by_voc_rule;
  require(std::max({detections, truths, ranges, problem.thresholds}) <= kMaxIndex, "the rows",
          "are too many");
  require(ranges > 0 && problem.thresholds > 0, "a range and a threshold", "are needed");

  problem.scores = batch.data("scores", scores, real_type(problem.score_element), {detections});
  problem.classes = batch.data<int32_t>("classes", at(labels, 1), DataType::S32, {detections});
  problem.valid = batch.data<Boolean>("valid", at(labels, 2), DataType::PRED, {detections});
  problem.may_be_negative =
      batch.data<Boolean>("may_be_negative", at(labels, 3), DataType::PRED, {ranges, detections});
  problem.truth_classes =
      batch.data<int32_t>("truth_classes", at(labels, 4), DataType::S32, {truths});
  problem.truth_valid = batch.data<Boolean>("truth_valid", at(labels, 5), DataType::PRED, {truths});
  problem.crowd = batch.data<Boolean>("crowd", at(labels, 6), DataType::PRED, {truths});
  problem.must_be_found =
      batch.data<Boolean>("must_be_found", must_be_found, DataType::PRED, {ranges, truths});
  problem.threshold_values =
      batch.data("thresholds", thresholds, real_type(element), {problem.thresholds});

  const int64_t bytes = bytes_for_levels(problem.levels());
  problem.ranks = batch.data<int32_t>("ranks", at(results, 0), DataType::S32, {detections});
  problem.partner_classes =
      batch.data<int32_t>("partner_classes", at(results, 1), DataType::S32, {detections});
  problem.positive =
      batch.data<std::uint8_t>("positive", at(results, 2), DataType::U8, {detections, bytes});
  problem.negative =
      batch.data<std::uint8_t>("negative", at(results, 3), DataType::U8, {detections, bytes});
  return problem;
}

struct JudgeBoxes {
  static constexpr const char* kName = "jax_roipool_judge_boxes_v1";
  static constexpr const char* kAttributes[] = {"limit", "by_voc_rule"};

  static JudgeProblem parse(Buffer boxes, Buffer truth, RemainingArgs labels, RemainingRets results,
                            int64_t limit, bool by_voc_rule) {
    const Batch batch(boxes, 2);
    JudgeProblem problem =
        judge_problem(batch, element_of(boxes), labels, results, limit, by_voc_rule);
    const DataType type = real_type(problem.element);
    problem.boxes = batch.data("boxes", boxes, type, {problem.detections, 4});
    problem.truth_boxes = batch.data("truth", truth, type, {problem.truths, 4});
    return problem;
  }
};

struct JudgeOverlaps {
  static constexpr const char* kName = "jax_roipool_judge_overlaps_v1";
  static constexpr const char* kAttributes[] = {"limit", "by_voc_rule"};

  static JudgeProblem parse(Buffer overlaps, RemainingArgs labels, RemainingRets results,
                            int64_t limit, bool by_voc_rule) {
    const Batch batch(overlaps, 2);
    JudgeProblem problem =
        judge_problem(batch, element_of(overlaps), labels, results, limit, by_voc_rule);
    problem.overlaps = batch.data("overlaps", overlaps, real_type(problem.element),
                                  {problem.detections, problem.truths});
    return problem;
  }
};

}  // namespace roipool::ffi
