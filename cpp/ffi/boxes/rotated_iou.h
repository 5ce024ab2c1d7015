// The custom call of the rotated IoU.
#pragma once

#include "common/boxes/rotated_iou.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct RotatedIou {
  static constexpr const char* kName = "jax_roipool_rotated_iou_v1";

  static RotatedIouProblem parse(Buffer a, Buffer b, Output iou) {
    const Batch batch(a, 2);
    const Element element = element_of(a);
    const int64_t rows = from_end(a, 2);
    const int64_t columns = from_end(b, 2);
    return {element,
            batch.size(),
            rows,
            columns,
            batch.data("a", a, real_type(element), {rows, 5}),
            batch.data("b", b, real_type(element), {columns, 5}),
            batch.data("iou", *iou, real_type(element), {rows, columns})};
  }
};

}  // namespace roipool::ffi
