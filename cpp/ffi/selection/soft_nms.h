// The custom call of soft-NMS.
#pragma once

#include "common/selection/soft_nms.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct SoftNms {
  static constexpr const char* kName = "jax_roipool_soft_nms_v1";
  static constexpr const char* kAttributes[] = {"sigma"};

  static SoftProblem parse(Buffer boxes, Buffer scores, Buffer groups, Buffer thresholds,
                           Output kept, Output kept_scores, Output workspace, double sigma) {
    const Batch batch(scores, 1);
    const Element element = element_of(boxes);
    const DataType type = real_type(element);
    const int64_t count = from_end(scores, 1);
    const int64_t size = from_end(*kept, 1);
    require(count <= kMaxIndex, "boxes", "are too many");
    return {element,
            batch.size(),
            count,
            size,
            batch.data("boxes", boxes, type, {count, 4}),
            batch.data("scores", scores, type, {count}),
            batch.data<int32_t>("groups", groups, DataType::S32, {count}),
            batch.data("thresholds", thresholds, type, {2}),
            batch.data<int32_t>("kept", *kept, DataType::S32, {size}),
            batch.data("kept scores", *kept_scores, type, {size}),
            batch.data("the workspace", *workspace, type, {count}),
            sigma};
  }
};

}  // namespace roipool::ffi
