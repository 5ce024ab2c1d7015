// The custom call of the task-aligned assigner.
#pragma once

#include "common/targets/task_aligned.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct TaskAligned {
  static constexpr const char* kName = "jax_roipool_task_aligned_v1";
  static constexpr const char* kAttributes[] = {"per_truth", "alpha", "beta", "min_side"};

  static TaskAlignedProblem parse(Buffer scores, Buffer boxes, Buffer points, Buffer truth,
                                  Buffer labels, Output indices, Output weights, int64_t per_truth,
                                  double alpha, double beta, double min_side) {
    const Batch batch(labels, 1);
    const Element element = element_of(boxes);
    const DataType type = real_type(element);
    const int64_t rows = from_end(scores, 2);
    const int64_t classes = from_end(scores, 1);
    const int64_t truths = from_end(labels, 1);
    require(std::max(rows, truths) <= kMaxIndex, "rows or truths", "are too many");
    require(per_truth >= 1, "per_truth", "must be positive");
    require(alpha >= 0 && beta >= 0, "alpha and beta", "must not be negative");
    return {element,
            element_of(scores),
            batch.size(),
            rows,
            classes,
            truths,
            batch.data("scores", scores, scores.element_type(), {rows, classes}),
            batch.data("boxes", boxes, type, {rows, 4}),
            batch.data("points", points, type, {rows, 2}),
            batch.data("truth", truth, type, {truths, 4}),
            batch.data<int32_t>("labels", labels, DataType::S32, {truths}),
            batch.data<int32_t>("indices", *indices, DataType::S32, {rows}),
            batch.data("weights", *weights, type, {rows}),
            per_truth,
            alpha,
            beta,
            min_side};
  }
};

}  // namespace roipool::ffi
