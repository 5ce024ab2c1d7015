// The custom call of `merge_boxes`.
#pragma once

#include "common/selection/merge.h"
#include "ffi/selection/nms.h"

namespace roipool::ffi {

struct Merge {
  static constexpr const char* kName = "jax_roipool_merge_v1";
  static constexpr const char* kAttributes[] = {"over_smaller"};

  static MergeProblem parse(Buffer boxes, Buffer groups, Buffer thresholds, Buffer order,
                            Output kept, Output owners, bool over_smaller) {
    const Batch batch(order, 1);
    SuppressProblem problem = rows_problem(4, boxes, groups, order, *kept);
    require(std::max(problem.count, problem.size) <= kMaxIndex, "boxes", "are too many");
    problem.thresholds = batch.data("thresholds", thresholds, real_type(problem.element), {});
    return {problem, batch.data<int32_t>("owners", *owners, DataType::S32, {problem.count}),
            over_smaller};
  }
};

}  // namespace roipool::ffi
