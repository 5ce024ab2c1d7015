// The custom calls of the samplers' derivatives in the boxes.
#pragma once

#include "common/sampling/rotated_slopes.h"
#include "ffi/sampling/align.h"

namespace roipool::ffi {

// The operands are a map for each scale, the linear operand, boxes, image and level.
template <class Calls = UprightCalls>
SlopeProblem slope_problem(RemainingArgs operands, Buffer result, bool is_adjoint,
                           const AlignSettings& settings) {
  const size_t levels = settings.scales.size();
  require(operands.size() == levels + 4, "scales", "do not match the maps");
  const Buffer pooled = is_adjoint ? at(operands, levels) : result;
  const Buffer corners = is_adjoint ? result : at(operands, levels);
  Form form = Calls::form(settings.channels_last);
  if (Calls::kReadsBytes) form = perhaps_of_bytes(form, at(operands, 0), pooled);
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

// What tells the other samplers' slopes apart.
struct RotatedSlopeCalls : RotatedCalls {
  using Sloping = RotatedSlopes;
  static constexpr const char* kSlopeName = "jax_roipool_rotated_align_slope_v1";
  static constexpr const char* kSlopeAdjointName = "jax_roipool_rotated_align_slope_adjoint_v1";
};

struct PsAlignSlopeCalls : PsAlignCalls {
  using Sloping = Slopes;
  static constexpr const char* kSlopeName = "jax_roipool_ps_align_slope_v1";
  static constexpr const char* kSlopeAdjointName = "jax_roipool_ps_align_slope_adjoint_v1";
};

template <class Calls>
struct BoxSlope {
  static constexpr const char* kName = Calls::kSlopeName;

  static BoxSlopeProblem<typename Calls::Sloping> parse(RemainingArgs operands, Output pooled,
                                                        AlignSettings settings) {
    return {slope_problem<Calls>(operands, *pooled, false, settings)};
  }
};

// The results are the boxes' gradient, and on CUDA a workspace.
template <class Calls>
struct BoxSlopeAdjoint {
  static constexpr const char* kName = Calls::kSlopeAdjointName;

  static BoxSlopeAdjointProblem<typename Calls::Sloping> parse(RemainingArgs operands,
                                                               RemainingRets results,
                                                               AlignSettings settings) {
    require(results.size() <= 2, "the workspaces", "are too many");
    const Buffer gradient = at(results, 0);
    return {slope_problem<Calls>(operands, gradient, true, settings),
            results.size() == 2 ? Batch(gradient, 2).workspace(at(results, 1)) : Bytes{}};
  }
};

}  // namespace roipool::ffi
