// The custom call of `mask_iou`.
#pragma once

#include "common/evaluation/mask_counts.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct MaskCounts {
  static constexpr const char* kName = "jax_roipool_mask_counts_v1";

  static MaskCountsProblem parse(Buffer a, Buffer b, Output shared, Output areas_a,
                                 Output areas_b) {
    const Batch batch(*shared, 2);
    const int64_t height = from_end(a, 2);
    const int64_t width = from_end(a, 1);
    require(width == 0 || height <= kMaxIndex / width, "masks", "have too many pixels");
    const auto masks = [&](const char* name, const Buffer& given, const Buffer& areas) {
      const DataType type = given.element_type() == DataType::U8 ? DataType::U8 : DataType::PRED;
      const int64_t count = from_end(given, 3);
      return Masks{count, batch.sharing(name, given, 3),
                   Batch(given, 3).data<std::uint8_t>(name, given, type, {count, height, width}),
                   batch.data<int32_t>("areas", areas, DataType::S32, {count})};
    };
    const Masks rows = masks("a", a, *areas_a);
    const Masks columns = masks("b", b, *areas_b);
    return {batch.size(), height * width, rows, columns,
            batch.data<int32_t>("shared", *shared, DataType::S32, {rows.count, columns.count})};
  }
};

}  // namespace roipool::ffi
