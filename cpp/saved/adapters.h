// Calls that only saved functions name. Each parses its old signature into a current problem.
#pragma once

#include "ffi/pool/pool.h"
#include "ffi/sampling/align.h"
#include "ffi/selection/nms.h"

namespace roipool::saved {

using namespace ffi;

// Like `Suppress`, but the threshold is an attribute, and there is no workspace.
struct SuppressV1 {
  static constexpr const char* kName = "jax_roipool_suppress_v1";
  static constexpr const char* kAttributes[] = {"threshold", "inclusive"};

  static SuppressProblem parse(Buffer boxes, Buffer groups, Buffer order, Output kept,
                               double threshold, bool inclusive) {
    SuppressProblem problem = rows_problem(4, boxes, groups, order, *kept);
    problem.threshold = threshold;
    problem.inclusive = inclusive;
    return problem;
  }
};

// `PoolV2` and `AlignV2` are forward passes on CUDA. They have no `channels_last` attribute, as
// their channels are always last.
struct PoolV2 {
  static constexpr const char* kName = "jax_roipool_pool_v2";
  static constexpr const char* kAttributes[] = {"scale", "inclusive"};

  static PoolProblem parse(Buffer features, Buffer boxes, Buffer image, Output pooled,
                           RemainingRets argmax, double scale, bool inclusive) {
    return Pool::parse(features, boxes, image, pooled, argmax, scale, inclusive, true);
  }
};

struct AlignV2 {
  static constexpr const char* kName = "jax_roipool_align_v2";

  static AlignProblem parse(RemainingArgs operands, Output pooled, TiledSettings settings) {
    return Sample<UprightCalls>::parse(operands, pooled, AlignSettings::of(settings));
  }
};

// The Form of the atomic backward passes in cuda_0_1.cu. Their gradients have the type that sums
// are computed in: float32 or float64.
inline Form summing(const Buffer& pooled, bool channels_last) {
  return {channels_last, 4, false, real_type(element_of(pooled))};
}

struct AtomicPoolAdjoint : PoolAdjoint {
  static PoolAdjointProblem parse(Buffer pooled, Buffer argmax, Output gradient,
                                  bool channels_last) {
    const RegionBuffers buffers(pooled, summing(pooled, channels_last));
    return {buffers.regions(), buffers.map_shape(*gradient), pooled.untyped_data(),
            static_cast<int32_t*>(buffers.per_bin("argmax", argmax, DataType::S32)),
            buffers.map("the gradient", *gradient)};
  }
};

struct AtomicAlignAdjoint : SampleAdjoint<UprightCalls> {
  static AlignAdjointProblem parse(RemainingArgs operands, RemainingRets results,
                                   AlignSettings settings) {
    require(operands.size() == 4 && results.size() == settings.scales.size(), "scales",
            "do not match the maps");
    const Buffer pooled = at(operands, 0);
    return {align_problem(pooled, results, operands, 1, settings,
                          summing(pooled, settings.channels_last))};
  }
};

}  // namespace roipool::saved
