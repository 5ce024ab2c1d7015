// The custom call of `average_precision`.
#pragma once

#include "common/evaluation/curves.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct AveragePrecision {
  static constexpr const char* kName = "jax_roipool_average_precision_v1";

  static AveragePrecisionProblem parse(Buffer positive, Buffer negative, Buffer scores,
                                       Buffer classes, Buffer truth_counts, Output averages) {
    const Batch batch(truth_counts, 1);
    const int64_t images = from_end(positive, 3);
    const int64_t levels = from_end(positive, 2);
    const int64_t detections = from_end(positive, 1);
    const int64_t class_count = from_end(truth_counts, 1);
    require(detections == 0 || images <= kMaxIndex / detections, "the detections", "are too many");
    return {element_of(scores),
            batch.size(),
            images,
            detections,
            levels,
            class_count,
            batch.data<Boolean>("positive", positive, DataType::PRED, {images, levels, detections}),
            batch.data<Boolean>("negative", negative, DataType::PRED, {images, levels, detections}),
            batch.data("scores", scores, real_type(element_of(scores)), {images * detections}),
            batch.data<int32_t>("classes", classes, DataType::S32, {images * detections}),
            batch.data<int32_t>("truth_counts", truth_counts, DataType::S32, {class_count}),
            batch.data<float>("averages", *averages, DataType::F32, {levels, class_count})};
  }
};

}  // namespace roipool::ffi
