// The custom calls of RoI Align's derivative in the boxes. Exported functions hold these names and
// signatures: change one only by adding a new version beside it.
#pragma once

#include "common/sampling/align_slopes.h"
#include "ffi/sampling/align.h"

namespace roipool::ffi {

// The first of a call's results, of which it must have `count`.
inline Buffer first_of(RemainingRets results, size_t count) {
  require(results.size() == count, "the results", "are too few or too many");
  return *value_of(results.get<Buffer>(0));
}

// The operands are a map for each scale, the linear operand, boxes, image and level.
inline SlopeProblem slope_problem(RemainingArgs operands, Buffer result, bool is_adjoint,
                                  Span<const double> scales, int64_t sampling_ratio, bool aligned,
                                  bool channels_last) {
  require(operands.size() == scales.size() + 4, "scales", "do not match the maps");
  Buffer pooled = result;
  Buffer corners = value_of(operands.get<Buffer>(scales.size()));
  if (is_adjoint) std::swap(pooled, corners);
  const RegionBuffers buffers(pooled,
                              Form{channels_last}.reading(value_of(operands.get<Buffer>(0))));
  SlopeProblem problem{
      align_problem(buffers, pooled, operands, scales.size() + 1, scales, sampling_ratio, aligned),
      buffers.boxes(corners)};
  read_levels(problem, buffers, operands, scales);
  return problem;
}

struct AlignSlopeV1 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_slope_v1";

  template <class... Attributes>
  static SlopeProblem parse(RemainingArgs operands, RemainingRets results,
                            Attributes... attributes) {
    return slope_problem(operands, first_of(results, 1), false, attributes...);
  }
};

struct AlignSlopeAdjointV1 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_slope_adjoint_v1";

  template <class... Attributes>
  static SlopeAdjointProblem parse(RemainingArgs operands, RemainingRets results,
                                   Attributes... attributes) {
    return {slope_problem(operands, first_of(results, 1), true, attributes...)};
  }
};

// On CUDA: version 1, with a workspace of [rois, parts, 4] that lets several blocks share a box.
struct AlignSlopeAdjointV2 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_slope_adjoint_v2";

  template <class... Attributes>
  static SlopeAdjointProblem parse(RemainingArgs operands, RemainingRets results,
                                   Attributes... attributes) {
    const Buffer corners = first_of(results, 2);
    const Buffer shares = *value_of(results.get<Buffer>(1));
    const int64_t parts = from_end(shares, 2);
    require(parts >= 1, "the workspace", "has no parts");
    return {slope_problem(operands, corners, true, attributes...), parts,
            Batch(corners, 2)
                .data("the workspace", shares, corners.element_type(),
                      {from_end(corners, 2), parts, 4})};
  }
};

}  // namespace roipool::ffi
