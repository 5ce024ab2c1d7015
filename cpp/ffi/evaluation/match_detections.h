// The custom call of `match_detections`.
#pragma once

#include "common/evaluation/match_detections.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct MatchDetections {
  static constexpr const char* kName = "jax_roipool_match_detections_v1";

  static MatchDetectionsProblem parse(Buffer overlaps, Buffer scores, Buffer thresholds,
                                      Buffer classes, Buffer truth_classes, Buffer valid,
                                      Buffer truth_valid, Buffer ignored, Buffer crowd,
                                      Output outcomes) {
    const Batch batch(overlaps, 2);
    const DataType type = real_type(element_of(overlaps));
    const int64_t detections = from_end(overlaps, 2);
    const int64_t truths = from_end(overlaps, 1);
    const int64_t levels = from_end(thresholds, 1);
    require(std::max(detections, truths) <= kMaxIndex, "overlaps", "are too many");
    return {element_of(overlaps),
            element_of(scores),
            batch.size(),
            detections,
            truths,
            levels,
            batch.data("overlaps", overlaps, type, {detections, truths}),
            batch.data("scores", scores, real_type(element_of(scores)), {detections}),
            batch.data("thresholds", thresholds, type, {levels}),
            batch.data<int32_t>("classes", classes, DataType::S32, {detections}),
            batch.data<int32_t>("truth_classes", truth_classes, DataType::S32, {truths}),
            batch.data<Boolean>("valid", valid, DataType::PRED, {detections}),
            batch.data<Boolean>("truth_valid", truth_valid, DataType::PRED, {truths}),
            batch.data<Boolean>("ignored", ignored, DataType::PRED, {truths}),
            batch.data<Boolean>("crowd", crowd, DataType::PRED, {truths}),
            batch.data<int32_t>("outcomes", *outcomes, DataType::S32, {levels, detections})};
  }
};

}  // namespace roipool::ffi
