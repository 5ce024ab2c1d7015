// The custom call of `paste_masks`.
#pragma once

#include "common/sampling/paste.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct Paste {
  static constexpr const char* kName = "jax_roipool_paste_v1";

  static PasteProblem parse(Buffer masks, Buffer down, Buffer across, Buffer thresholds,
                            Output pasted) {
    const auto side = [](const Buffer& buffer, size_t position) {
      require(from_end(buffer, position) <= kMaxMapSide, "a mask or its image", "is too large");
      return static_cast<int32_t>(from_end(buffer, position));
    };
    const Batch batch(thresholds, 0);
    const Element element = element_of(masks);
    const DataType type = real_type(element);
    const int32_t height = side(down, 1);
    const int32_t width = side(across, 1);
    return {element,
            batch.size(),
            side(masks, 2),
            side(masks, 1),
            height,
            width,
            batch.data("masks", masks, type, {side(masks, 2), side(masks, 1)}),
            batch.data("down", down, type, {height}),
            batch.data("across", across, type, {width}),
            batch.data("thresholds", thresholds, type, {}),
            batch.data<std::uint8_t>("the result", *pasted, DataType::PRED, {height, width})};
  }
};

}  // namespace roipool::ffi
