// The custom calls of rotated RoI Align. Exported functions hold these names and
// signatures: change one only by adding a new version beside it.
#pragma once

#include "common/rotated_align.h"
#include "ffi/align.h"

namespace roipool::ffi {

template <>
struct SamplingNames<Rotated> {
  static constexpr const char* kForward = "jax_roipool_rotated_align_v1";
  static constexpr const char* kAdjoint = "jax_roipool_rotated_align_adjoint_v1";
  static constexpr const char* kAdjointV2 = "jax_roipool_rotated_align_adjoint_v2";
};

}  // namespace roipool::ffi
