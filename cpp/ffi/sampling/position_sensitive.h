// The custom calls of position-sensitive pooling. Exported functions hold these names and
// signatures: change one only by adding a new version beside it.
#pragma once

#include "common/sampling/position_sensitive.h"
#include "ffi/sampling/align.h"

namespace roipool::ffi {

template <>
struct SamplingNames<PsAlign> {
  static constexpr const char* kForward = "jax_roipool_ps_align_v1";
  static constexpr const char* kAdjoint = "jax_roipool_ps_align_adjoint_v1";
  static constexpr const char* kAdjointV2 = "jax_roipool_ps_align_adjoint_v2";
};

template <>
struct SamplingNames<PsPool> {
  static constexpr const char* kForward = "jax_roipool_ps_pool_v1";
  static constexpr const char* kAdjoint = "jax_roipool_ps_pool_adjoint_v1";
  static constexpr const char* kAdjointV2 = "jax_roipool_ps_pool_adjoint_v2";
};

}  // namespace roipool::ffi
