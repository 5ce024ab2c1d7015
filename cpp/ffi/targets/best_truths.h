// The custom call of `match_boxes`.
#pragma once

#include "common/targets/best_truths.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct BestTruths {
  static constexpr const char* kName = "jax_roipool_best_truths_v1";
  static constexpr const char* kAttributes[] = {"with_ties"};

  static BestTruthsProblem parse(Buffer boxes, Buffer truth, Buffer valid, Output best,
                                 Output indices, Output is_closest, bool with_ties) {
    const Batch batch(valid, 1);
    const Element element = element_of(boxes);
    const DataType type = real_type(element);
    const int64_t rows = from_end(boxes, 2);
    const int64_t truths = from_end(valid, 1);
    require(truths <= kMaxIndex, "truths", "are too many");
    return {element,
            batch.size(),
            rows,
            truths,
            batch.data("boxes", boxes, type, {rows, 4}),
            batch.data("truth", truth, type, {truths, 4}),
            batch.data<Boolean>("valid", valid, DataType::PRED, {truths}),
            batch.data("best", *best, type, {rows}),
            batch.data<int32_t>("indices", *indices, DataType::S32, {rows}),
            batch.data<Boolean>("closest", *is_closest, DataType::PRED, {rows}),
            with_ties};
  }
};

}  // namespace roipool::ffi
