// The custom calls of RoI Align's derivative in the boxes.
#pragma once

#include "common/sampling/align_slopes.h"
#include "ffi/sampling/align.h"

namespace roipool::ffi {

// The operands are a map for each scale, the linear operand, boxes, image and level.
inline SlopeProblem slope_problem(RemainingArgs operands, Buffer result, bool is_adjoint,
                                  const AlignSettings& settings) {
  const size_t levels = settings.scales.size();
  require(operands.size() == levels + 4, "scales", "do not match the maps");
  const Buffer pooled = is_adjoint ? at(operands, levels) : result;
  const Buffer corners = is_adjoint ? result : at(operands, levels);
  const Form form = perhaps_of_bytes({settings.channels_last}, at(operands, 0), pooled);
  return {align_problem(pooled, operands, operands, levels + 1, settings, form),
          RegionBuffers(pooled, form).boxes(corners)};
}

struct AlignSlope {
  static constexpr const char* kName = "jax_roipool_align_slope_v1";

  static SlopeProblem parse(RemainingArgs operands, Output pooled, AlignSettings settings) {
    return slope_problem(operands, *pooled, false, settings);
  }
};

// On the CPU.
struct AlignSlopeAdjoint {
  static constexpr const char* kName = "jax_roipool_align_slope_adjoint_v1";

  static SlopeAdjointProblem parse(RemainingArgs operands, Output corners, AlignSettings settings) {
    return {slope_problem(operands, *corners, true, settings)};
  }
};

// On CUDA: with a workspace of [rois, parts, 4] that lets several blocks share a box.
struct SharedAlignSlopeAdjoint {
  static constexpr const char* kName = "jax_roipool_align_slope_adjoint_v2";

  static SlopeAdjointProblem parse(RemainingArgs operands, Output corners, Output shares,
                                   AlignSettings settings) {
    const int64_t parts = from_end(*shares, 2);
    require(parts >= 1, "the workspace", "has no parts");
    return {slope_problem(operands, *corners, true, settings), parts,
            Batch(*corners, 2)
                .data("the workspace", *shares, corners->element_type(),
                      {from_end(*corners, 2), parts, 4})};
  }
};

}  // namespace roipool::ffi
