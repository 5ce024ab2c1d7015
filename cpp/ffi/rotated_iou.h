// The custom calls of the IoU and NMS of rotated boxes. Exported functions hold these names and
// signatures: change one only by adding a new version beside it.
#pragma once

#include "common/rotated_iou.h"
#include "ffi/nms.h"

namespace roipool::ffi {

struct RotatedIouV1 {
  static constexpr const char* kName = "jax_roipool_rotated_iou_v1";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<2, 1>(std::forward<Binding>(binding));
  }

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

// The operands and results of upright boxes' version 2.
struct RotatedSuppressV1 {
  static constexpr const char* kName = "jax_roipool_rotated_suppress_v1";
  static constexpr const char* kNameWithEnds = "jax_roipool_rotated_suppress_v2";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<4, 2>(std::forward<Binding>(binding));
  }

  static RotatedSuppressProblem parse(Buffer boxes, Buffer groups, Buffer order, Buffer thresholds,
                                      Output kept, Output workspace) {
    return {SuppressV2::chained(SuppressV1::parse_rows(5, boxes, groups, order, *kept, 0, false),
                                Batch(order, 1), thresholds, *workspace)};
  }
};

}  // namespace roipool::ffi
