// The custom call of the rotated IoU. Exported functions hold its name and signature: change it
// only by adding a new version beside it.
#pragma once

#include "common/boxes/rotated_iou.h"
#include "ffi/buffers.h"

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

}  // namespace roipool::ffi
