// The custom calls of RoI Align's derivative in the boxes. Exported functions hold these names and
// signatures: change one only by adding a new version beside it.
#pragma once

#include "common/align_slopes.h"
#include "ffi/align.h"

namespace roipool::ffi {

// The operands are a map for each scale, the linear operand, boxes, image and level.
inline SlopeProblem slope_problem(RemainingArgs operands, RemainingRets results, bool is_adjoint,
                                  Span<const double> scales, int64_t sampling_ratio, bool aligned,
                                  bool channels_last) {
  require(operands.size() == scales.size() + 4 && results.size() == 1, "scales",
          "do not match the maps");
  Buffer pooled = *value_of(results.get<Buffer>(0));
  Buffer corners = value_of(operands.get<Buffer>(scales.size()));
  if (is_adjoint) std::swap(pooled, corners);
  Form form{channels_last};
  const DataType map_type = value_of(operands.get<Buffer>(0)).element_type();
  form.from_bytes = map_type == DataType::U8 || map_type == DataType::PRED;
  const RegionBuffers buffers(pooled, form);
  SlopeProblem problem{
      align_problem(buffers, pooled, operands, scales.size() + 1, scales, sampling_ratio, aligned),
      buffers.boxes(corners)};
  read_levels(problem, buffers, operands, scales);
  problem.from_bytes = form.from_bytes;
  return problem;
}

struct AlignSlopeV1 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_slope_v1";

  template <class... Attributes>
  static SlopeProblem parse(RemainingArgs operands, RemainingRets results,
                            Attributes... attributes) {
    return slope_problem(operands, results, false, attributes...);
  }
};

struct AlignSlopeAdjointV1 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_slope_adjoint_v1";

  template <class... Attributes>
  static SlopeAdjointProblem parse(RemainingArgs operands, RemainingRets results,
                                   Attributes... attributes) {
    return {slope_problem(operands, results, true, attributes...)};
  }
};

}  // namespace roipool::ffi
