// The custom calls of rotated RoI Align. Exported functions hold these names and
// signatures: change one only by adding a new version beside it.
#pragma once

#include "common/sampling/rotated_align.h"
#include "ffi/sampling/align.h"

namespace roipool::ffi {

template <>
struct SamplingNames<Rotated> {
  static constexpr const char* kForward = "jax_roipool_rotated_align_v1";
  static constexpr const char* kAdjoint = "jax_roipool_rotated_align_adjoint_v1";
  static constexpr const char* kAdjointV2 = "jax_roipool_rotated_align_adjoint_v2";
};

// The forward call from uint8 or bool maps, to float32.
struct RotatedAlignBytesV1 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_rotated_align_bytes_v1";

  static SampleProblem<Rotated> parse(RemainingArgs operands, RemainingRets results,
                                      Span<const double> scales, int64_t sampling_ratio,
                                      bool aligned, bool channels_last) {
    const Form form = form_of<Rotated>(channels_last).reading(value_of(operands.get<Buffer>(0)));
    return {forward_problem(operands, results, scales, sampling_ratio, aligned, form)};
  }
};

}  // namespace roipool::ffi
