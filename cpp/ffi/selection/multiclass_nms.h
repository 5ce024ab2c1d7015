// The custom calls of NMS within classes.
#pragma once

#include "common/selection/multiclass_nms.h"
#include "ffi/selection/nms.h"

namespace roipool::ffi {

// Boxes are [rows, 1 or classes, numbers].
inline SuppressProblem classes_problem(int numbers, const Buffer& boxes, const Buffer& thresholds,
                                       const Buffer& kept, int64_t classes) {
  const Batch batch(kept, 1);
  const int64_t rows = from_end(boxes, 3);
  require(classes >= 1 && classes <= kMaxIndex / std::max<int64_t>(rows, 1), "classes",
          "are too few or too many");
  SuppressProblem problem{};
  problem.element = element_of(boxes);
  problem.batch = batch.size();
  problem.count = rows * classes;
  problem.size = from_end(kept, 1);
  problem.classes = static_cast<int32_t>(classes);
  problem.shares_boxes = from_end(boxes, 2) != classes;
  const DataType type = real_type(problem.element);
  problem.boxes =
      batch.data("boxes", boxes, type, {rows, problem.shares_boxes ? 1 : classes, numbers});
  problem.thresholds = batch.data("thresholds", thresholds, type, {});
  problem.kept = batch.data<int32_t>("kept", kept, DataType::S32, {problem.size});
  return problem;
}

// All of multiclass NMS in one call, on the CPU.
template <bool kRotated>
struct MulticlassNms {
  static constexpr const char* kName =
      kRotated ? "jax_roipool_rotated_multiclass_nms_v1" : "jax_roipool_multiclass_nms_v1";
  static constexpr const char* kAttributes[] = {"candidates"};

  static MulticlassProblem parse(Buffer boxes, Buffer scores, Buffer valid, Buffer thresholds,
                                 Buffer score_thresholds, Output kept, int64_t candidates) {
    const Batch batch(*kept, 1);
    const int64_t rows = from_end(boxes, 3);
    const int64_t classes = from_end(scores, 1);
    const Element element = element_of(scores);
    const bool by_rows = from_end(valid, 1) != classes;
    MulticlassProblem problem{
        classes_problem(kRotated ? 5 : 4, boxes, thresholds, *kept, classes),
        element,
        batch.data("scores", scores, real_type(element), {rows, classes}),
        batch.data("score thresholds", score_thresholds, real_type(element), {}),
        batch.data<Boolean>("valid", valid, DataType::PRED, {rows, by_rows ? 1 : classes}),
        by_rows,
        kRotated};
    problem.candidates = std::clamp<int64_t>(candidates, 0, problem.count);
    return problem;
  }
};

// Only the suppression step of multiclass NMS, on CUDA. For each batch entry, `ends` says how many
// candidates of `order` are visited.
template <bool kRotated>
struct SuppressClasses {
  using Problem = std::conditional_t<kRotated, RotatedSuppressProblem, ChainedSuppressProblem>;
  static constexpr const char* kName =
      kRotated ? "jax_roipool_rotated_suppress_classes_v1" : "jax_roipool_suppress_classes_v1";
  static constexpr const char* kAttributes[] = {"classes"};

  static Problem parse(Buffer boxes, Buffer order, Buffer ends, Buffer thresholds, Output kept,
                       Output workspace, int64_t classes) {
    const Batch batch(*kept, 1);
    SuppressProblem problem = classes_problem(kRotated ? 5 : 4, boxes, thresholds, *kept, classes);
    problem.candidates = from_end(order, 1);
    problem.order = batch.data<int32_t>("order", order, DataType::S32, {problem.candidates});
    return {with_ends(chained(problem, thresholds, *workspace, batch), ends, batch)};
  }
};

}  // namespace roipool::ffi
