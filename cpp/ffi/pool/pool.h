// The custom calls of RoI max pooling. Exported functions hold these names and signatures:
// change one only by adding a new version beside it.
#pragma once

#include "common/pool/pool.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct PoolV1 {
  static constexpr const char* kName = "jax_roipool_pool_v1";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<3, 1>(std::forward<Binding>(binding))
        .RemainingRets()
        .template Attr<double>("scale")
        .template Attr<bool>("inclusive")
        .template Attr<bool>("channels_last");
  }

  static PoolProblem parse(Buffer features, Buffer boxes, Buffer image, Output pooled,
                           RemainingRets argmax, double scale, bool inclusive, bool channels_last) {
    const RegionBuffers buffers(*pooled, {channels_last});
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

// Version 1, channels last.
struct PoolV2 {
  static constexpr const char* kName = "jax_roipool_pool_v2";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<3, 1>(std::forward<Binding>(binding))
        .RemainingRets()
        .template Attr<double>("scale")
        .template Attr<bool>("inclusive");
  }

  static PoolProblem parse(Buffer features, Buffer boxes, Buffer image, Output pooled,
                           RemainingRets argmax, double scale, bool inclusive) {
    return PoolV1::parse(features, boxes, image, pooled, argmax, scale, inclusive, true);
  }
};

inline MapShape narrow_map(const RegionBuffers& buffers, const Buffer& map) {
  const MapShape shape = buffers.map_shape(map);
  require(shape.cells() <= kMaxNarrowCells, "the feature map", "is too large for a 16-bit argmax");
  return shape;
}

struct NarrowPoolV1 {
  static constexpr const char* kName = "jax_roipool_pool_narrow_v1";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<3, 2>(std::forward<Binding>(binding))
        .template Attr<double>("scale")
        .template Attr<bool>("inclusive")
        .template Attr<bool>("channels_last");
  }

  static PoolProblem parse(Buffer features, Buffer boxes, Buffer image, Output pooled,
                           Output argmax, double scale, bool inclusive, bool channels_last) {
    const RegionBuffers buffers(*pooled, {channels_last});
    return {buffers.regions(),
            narrow_map(buffers, features),
            buffers.features(features),
            buffers.boxes(boxes),
            buffers.per_box("image", image),
            pooled->untyped_data(),
            nullptr,
            scale,
            inclusive,
            buffers.narrow_argmax(*argmax)};
  }
};

// An array and an argmax in, an array out.
struct ArgmaxSignature {
  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<2, 1>(std::forward<Binding>(binding)).template Attr<bool>("channels_last");
  }
};

struct GatherV1 : ArgmaxSignature {
  static constexpr const char* kName = "jax_roipool_gather_v1";

  static GatherProblem parse(Buffer features, Buffer argmax, Output pooled, bool channels_last) {
    const RegionBuffers buffers(*pooled, {channels_last});
    return {buffers.regions(), buffers.map_shape(features), buffers.features(features),
            buffers.argmax(argmax), pooled->untyped_data()};
  }
};

template <Gradient Kind>
struct PoolAdjointV1 : ArgmaxSignature {
  static constexpr const char* kName = "jax_roipool_scatter_v1";

  static PoolAdjointProblem parse(Buffer pooled, Buffer argmax, Output gradient,
                                  bool channels_last) {
    const RegionBuffers buffers(pooled, {channels_last});
    return {buffers.regions(), buffers.map_shape(*gradient), pooled.untyped_data(),
            buffers.argmax(argmax), buffers.gradient(*gradient, Kind)};
  }
};

struct NarrowPoolAdjointV1 {
  static constexpr const char* kName = "jax_roipool_scatter_narrow_v1";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<3, 1>(std::forward<Binding>(binding)).template Attr<bool>("channels_last");
  }

  static PoolAdjointProblem parse(Buffer pooled, Buffer argmax, Buffer image, Output gradient,
                                  bool channels_last) {
    const RegionBuffers buffers(pooled, {channels_last});
    return {buffers.regions(),
            narrow_map(buffers, *gradient),
            pooled.untyped_data(),
            nullptr,
            buffers.gradient(*gradient, Gradient::kRounded),
            buffers.narrow_argmax(argmax),
            buffers.per_box("image", image)};
  }
};

// Channels last, with the boxes that gave the argmax, and workspaces after the gradient.
template <Room Kind, bool Narrow = false>
struct TiledPoolAdjoint {
  static constexpr const char* kName =
      Kind == Room::kGradients ? "jax_roipool_scatter_v2" : "jax_roipool_scatter_v3";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<5, 1>(std::forward<Binding>(binding))
        .RemainingRets()
        .template Attr<double>("scale")
        .template Attr<bool>("inclusive");
  }

  static TiledPoolAdjointProblem parse(Buffer pooled, Buffer argmax, Buffer boxes, Buffer image,
                                       Buffer order, Output gradient, RemainingRets workspaces,
                                       double scale, bool inclusive) {
    const RegionBuffers buffers(pooled, {true});
    const Regions& regions = buffers.regions();
    const MapShape map = Narrow ? narrow_map(buffers, *gradient) : buffers.map_shape(*gradient);
    require(regions.rois <= kMaxIndex / regions.bins(), "R*ph*pw", "must be below 2^31 on CUDA");
    return {{regions, map, nullptr, buffers.boxes(boxes), buffers.per_box("image", image),
             pooled.untyped_data(), Narrow ? nullptr : buffers.argmax(argmax), scale, inclusive,
             Narrow ? buffers.narrow_argmax(argmax) : nullptr},
            buffers.gradient(*gradient, Gradient::kRounded),
            buffers.tile_work(order, workspaces, 0, map.images, Kind)};
  }
};

struct TiledNarrowPoolAdjoint : TiledPoolAdjoint<Room::kAnySize, true> {
  static constexpr const char* kName = "jax_roipool_scatter_narrow_v2";
};

}  // namespace roipool::ffi
