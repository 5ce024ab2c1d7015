// The custom calls of RoI max pooling. Exported functions hold these names and signatures:
// change one only by adding a new version beside it.
#pragma once

#include "common/pool.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct PoolCall {
  static constexpr const char* kName = "jax_roipool_pool_v1";

  template <class Binding>
  static auto signature(Binding binding) {
    return std::move(binding)
        .template Arg<Buffer>()
        .template Arg<Buffer>()
        .template Arg<Buffer>()
        .template Ret<Buffer>()
        .RemainingRets()
        .template Attr<double>("scale")
        .template Attr<bool>("inclusive")
        .template Attr<bool>("channels_last");
  }

  static PoolProblem parse(Buffer features, Buffer boxes, Buffer image, Output pooled,
                           RemainingRets argmax, double scale, bool inclusive, bool channels_last) {
    const RegionBuffers buffers(*pooled, channels_last);
    require(argmax.size() <= 1, "pooling", "has at most two results");
    return {buffers.regions(),
            buffers.map_shape(features),
            buffers.features(features),
            buffers.boxes(boxes),
            buffers.per_box("image", image),
            pooled->untyped_data(),
            argmax.empty() ? nullptr : buffers.argmax(*value_of(argmax.get<Buffer>(0))),
            scale,
            inclusive};
  }
};

// An array and an argmax in, an array out.
struct ArgmaxSignature {
  template <class Binding>
  static auto signature(Binding binding) {
    return std::move(binding)
        .template Arg<Buffer>()
        .template Arg<Buffer>()
        .template Ret<Buffer>()
        .template Attr<bool>("channels_last");
  }
};

struct GatherCall : ArgmaxSignature {
  static constexpr const char* kName = "jax_roipool_gather_v1";

  static GatherProblem parse(Buffer features, Buffer argmax, Output pooled, bool channels_last) {
    const RegionBuffers buffers(*pooled, channels_last);
    return {buffers.regions(), buffers.map_shape(features), buffers.features(features),
            buffers.argmax(argmax), pooled->untyped_data()};
  }
};

template <class Backend>
struct ScatterCall : ArgmaxSignature {
  static constexpr const char* kName = "jax_roipool_scatter_v1";

  static ScatterProblem parse(Buffer pooled, Buffer argmax, Output gradient, bool channels_last) {
    const RegionBuffers buffers(pooled, channels_last);
    return {buffers.regions(), buffers.map_shape(*gradient), pooled.untyped_data(),
            buffers.argmax(argmax), buffers.gradient(*gradient, Backend::kSumsInResult)};
  }
};

}  // namespace roipool::ffi
