// The custom calls of NMS.
#pragma once

#include "common/selection/nms.h"
#include "common/workspaces.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

// Fills in a problem, except for its threshold. Each box is a row of `numbers` numbers.
inline SuppressProblem rows_problem(int numbers, Buffer boxes, Buffer groups, Buffer order,
                                    Buffer kept) {
  const Batch batch(order, 1);
  SuppressProblem problem{};
  problem.element = element_of(boxes);
  problem.batch = batch.size();
  problem.count = from_end(boxes, 2);
  problem.candidates = from_end(order, 1);
  problem.size = from_end(kept, 1);
  problem.boxes = batch.data("boxes", boxes, real_type(problem.element), {problem.count, numbers});
  problem.groups = batch.data<int32_t>("groups", groups, DataType::S32, {problem.count});
  problem.order = batch.data<int32_t>("order", order, DataType::S32, {problem.candidates});
  problem.kept = batch.data<int32_t>("kept", kept, DataType::S32, {problem.size});
  return problem;
}

// Adds a threshold for each batch entry, and the workspace.
inline ChainedSuppressProblem chained(SuppressProblem problem, Buffer thresholds, Buffer workspace,
                                      const Batch& batch) {
  require(std::max(problem.candidates, problem.size) <= kMaxIndex, "boxes", "are too many");
  problem.thresholds = batch.data("thresholds", thresholds, real_type(problem.element), {});
  void* const words = batch.data("the workspace", workspace, DataType::S32, {kChainWords});
  require(reinterpret_cast<std::uintptr_t>(words) % 8 == 0, "the workspace", "is not aligned");
  return {problem, words};
}

// Adds `ends`, which says how many candidates of each batch entry's order to visit. `ends` has the
// batch's axes, and may have one more axis of length 1.
template <class Problem>
Problem with_ends(Problem problem, Buffer ends, const Batch& batch) {
  problem.ends = batch.has_only_its_axes(ends)
                     ? batch.data<int32_t>("ends", ends, DataType::S32, {})
                     : batch.data<int32_t>("ends", ends, DataType::S32, {1});
  return problem;
}

// `Suppress` and `RotatedSuppress` are the calls on the CPU.
struct Suppress {
  static constexpr const char* kName = "jax_roipool_suppress_v2";
  static constexpr const char* kAttributes[] = {"inclusive"};

  static ChainedSuppressProblem parse(Buffer boxes, Buffer groups, Buffer order, Buffer thresholds,
                                      Output kept, Output workspace, bool inclusive) {
    SuppressProblem problem = rows_problem(4, boxes, groups, order, *kept);
    problem.inclusive = inclusive;
    return chained(problem, thresholds, *workspace, Batch(order, 1));
  }
};

struct RotatedSuppress {
  static constexpr const char* kName = "jax_roipool_rotated_suppress_v1";

  static RotatedSuppressProblem parse(Buffer boxes, Buffer groups, Buffer order, Buffer thresholds,
                                      Output kept, Output workspace) {
    return {chained(rows_problem(5, boxes, groups, order, *kept), thresholds, *workspace,
                    Batch(order, 1))};
  }
};

// The calls on CUDA are like `Suppress` and `RotatedSuppress`, but take `ends` as a first operand,
// so that the kernel can stop where the candidates end.
struct SuppressToEnds : Suppress {
  static constexpr const char* kName = "jax_roipool_suppress_v3";

  static ChainedSuppressProblem parse(Buffer ends, Buffer boxes, Buffer groups, Buffer order,
                                      Buffer thresholds, Output kept, Output workspace,
                                      bool inclusive) {
    return with_ends(Suppress::parse(boxes, groups, order, thresholds, kept, workspace, inclusive),
                     ends, Batch(order, 1));
  }
};

struct RotatedSuppressToEnds {
  static constexpr const char* kName = "jax_roipool_rotated_suppress_v2";

  static RotatedSuppressProblem parse(Buffer ends, Buffer boxes, Buffer groups, Buffer order,
                                      Buffer thresholds, Output kept, Output workspace) {
    return with_ends(RotatedSuppress::parse(boxes, groups, order, thresholds, kept, workspace),
                     ends, Batch(order, 1));
  }
};

}  // namespace roipool::ffi
