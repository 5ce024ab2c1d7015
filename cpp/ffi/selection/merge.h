// The custom calls of `merge_boxes` and `merge_tiles`.
#pragma once

#include "common/selection/merge.h"
#include "ffi/selection/nms.h"

namespace roipool::ffi {

inline OwnersProblem owners_problem(int numbers, Buffer boxes, Buffer groups, Buffer thresholds,
                                    Buffer order, Buffer kept, Buffer owners) {
  const Batch batch(order, 1);
  SuppressProblem problem = rows_problem(numbers, boxes, groups, order, kept);
  require(std::max(problem.count, problem.size) <= kMaxIndex, "boxes", "are too many");
  problem.thresholds = batch.data("thresholds", thresholds, real_type(problem.element), {});
  return {problem, batch.data<int32_t>("owners", owners, DataType::S32, {problem.count})};
}

struct Merge {
  static constexpr const char* kName = "jax_roipool_merge_v1";
  static constexpr const char* kAttributes[] = {"over_smaller"};

  static MergeProblem parse(Buffer boxes, Buffer groups, Buffer thresholds, Buffer order,
                            Output kept, Output owners, bool over_smaller) {
    return {owners_problem(4, boxes, groups, thresholds, order, *kept, *owners), over_smaller};
  }
};

struct MergeTiles {
  static constexpr const char* kName = "jax_roipool_merge_tiles_v1";

  static MergeTilesProblem parse(Buffer boxes_and_tiles, Buffer groups, Buffer thresholds,
                                 Buffer order, Output kept, Output owners) {
    return {owners_problem(8, boxes_and_tiles, groups, thresholds, order, *kept, *owners)};
  }
};

}  // namespace roipool::ffi
