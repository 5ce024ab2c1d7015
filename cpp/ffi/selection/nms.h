// The custom calls of NMS. Exported functions hold these names and signatures:
// change one only by adding a new version beside it.
#pragma once

#include "common/selection/nms.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct SuppressV1 {
  static constexpr const char* kName = "jax_roipool_suppress_v1";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<3, 1>(std::forward<Binding>(binding))
        .template Attr<double>("threshold")
        .template Attr<bool>("inclusive");
  }

  static SuppressProblem parse(Buffer boxes, Buffer groups, Buffer order, Output kept,
                               double threshold, bool inclusive) {
    return parse_rows(4, boxes, groups, order, *kept, threshold, inclusive);
  }

  static SuppressProblem parse_rows(int numbers, Buffer boxes, Buffer groups, Buffer order,
                                    Buffer kept, double threshold, bool inclusive) {
    const Batch batch(order, 1);
    const Element element = element_of(boxes);
    const int64_t count = from_end(boxes, 2);
    const int64_t candidates = from_end(order, 1);
    const int64_t size = from_end(kept, 1);
    return {element,
            batch.size(),
            count,
            candidates,
            size,
            batch.data("boxes", boxes, real_type(element), {count, numbers}),
            batch.data<int32_t>("groups", groups, DataType::S32, {count}),
            batch.data<int32_t>("order", order, DataType::S32, {candidates}),
            batch.data<int32_t>("kept", kept, DataType::S32, {size}),
            threshold,
            inclusive,
            nullptr};
  }
};

inline void* chain_workspace(const SuppressProblem& problem, const Batch& batch,
                             const Buffer& buffer) {
  require(std::max(problem.candidates, problem.size) <= kMaxIndex, "boxes", "are too many");
  void* const data = batch.data("the workspace", buffer, DataType::S32, {4});
  require(reinterpret_cast<std::uintptr_t>(data) % 8 == 0, "the workspace", "is not aligned");
  return data;
}

// Version 1, with a threshold for each batch entry as an operand, and a workspace.
struct SuppressV2 {
  static constexpr const char* kName = "jax_roipool_suppress_v2";
  static constexpr const char* kNameWithEnds = "jax_roipool_suppress_v3";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<4, 2>(std::forward<Binding>(binding)).template Attr<bool>("inclusive");
  }

  static ChainedSuppressProblem parse(Buffer boxes, Buffer groups, Buffer order, Buffer thresholds,
                                      Output kept, Output workspace, bool inclusive) {
    return chained(SuppressV1::parse(boxes, groups, order, kept, 0, inclusive), Batch(order, 1),
                   thresholds, *workspace);
  }

  static ChainedSuppressProblem chained(SuppressProblem problem, const Batch& batch,
                                        Buffer thresholds, Buffer workspace) {
    problem.thresholds = batch.data("thresholds", thresholds, real_type(problem.element), {});
    return {problem, chain_workspace(problem, batch, workspace)};
  }
};

// The operands and results of upright boxes' version 2.
struct RotatedSuppressV1 {
  static constexpr const char* kName = "jax_roipool_rotated_suppress_v1";
  static constexpr const char* kNameWithEnds = "jax_roipool_rotated_suppress_v2";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<4, 2>(std::forward<Binding>(binding));
  }

  static RotatedSuppressProblem parse(Buffer boxes, Buffer groups, Buffer order, Buffer thresholds,
                                      Output kept, Output workspace) {
    return {SuppressV2::chained(SuppressV1::parse_rows(5, boxes, groups, order, *kept, 0, false),
                                Batch(order, 1), thresholds, *workspace)};
  }
};

// On CUDA: the same call after a first operand, which says how much of each entry's order to visit.
template <class Call>
struct WithEnds {
  static constexpr const char* kName = Call::kNameWithEnds;

  template <class Binding>
  static auto signature(Binding&& binding) {
    return Call::signature(std::forward<Binding>(binding).template Arg<Buffer>());
  }

  template <class... Others>
  static auto parse(Buffer ends, Buffer boxes, Others... others) {
    auto problem = Call::parse(boxes, others...);
    problem.ends = Batch(boxes, 2).data<int32_t>("ends", ends, DataType::S32, {});
    return problem;
  }
};

}  // namespace roipool::ffi
