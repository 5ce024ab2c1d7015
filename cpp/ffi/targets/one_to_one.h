// The custom call of one-to-one matching.
#pragma once

#include "common/targets/one_to_one.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct OneToOne {
  static constexpr const char* kName = "jax_roipool_one_to_one_v1";

  static OneToOneProblem parse(Buffer costs, Buffer valid, Output indices, Output workspace) {
    const Batch batch(valid, 1);
    const Element element = element_of(costs);
    const int64_t rows = from_end(costs, 2);
    const int64_t truths = from_end(costs, 1);
    require(std::max(rows, truths) < kMaxIndex, "rows or truths", "are too many");
    const Bytes room = batch.workspace(*workspace);
    require(room.size >= kAssignmentItemBytes * (rows + truths), "the workspace", "is too small");
    return {element,
            batch.size(),
            rows,
            truths,
            batch.data("costs", costs, real_type(element), {rows, truths}),
            batch.data<Boolean>("valid", valid, DataType::PRED, {truths}),
            batch.data<int32_t>("indices", *indices, DataType::S32, {rows}),
            room};
  }
};

}  // namespace roipool::ffi
