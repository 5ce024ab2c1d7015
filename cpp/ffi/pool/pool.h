// The custom calls of RoI max pooling. An argmax is either int32, and counts cells across a batch
// entry's images, or uint16, and counts cells within one image.
#pragma once

#include "common/pool/pool.h"
#include "ffi/pool/region_buffers.h"

namespace roipool::ffi {

// Sets the problem's `argmax` or `narrow_argmax` to the buffer, whichever suits the buffer's type.
template <class Problem>
Problem with_argmax(Problem problem, const RegionBuffers& buffers, const Buffer& argmax) {
  if (argmax.element_type() == DataType::U16) {
    require(problem.map.cells() <= kMaxNarrowCells, "the feature map",
            "is too large for a 16-bit argmax");
    problem.narrow_argmax =
        static_cast<uint16_t*>(buffers.per_bin("argmax", argmax, DataType::U16));
  } else {
    problem.argmax = static_cast<int32_t*>(buffers.per_bin("argmax", argmax, DataType::S32));
  }
  return problem;
}

struct Pool {
  static constexpr const char* kName = "jax_roipool_pool_v1";
  static constexpr const char* kAttributes[] = {"scale", "inclusive", "channels_last"};

  static PoolProblem parse(Buffer features, Buffer boxes, Buffer image, Output pooled,
                           RemainingRets argmax, double scale, bool inclusive, bool channels_last) {
    const RegionBuffers buffers(*pooled, {channels_last});
    require(argmax.size() <= 1, "pooling", "has at most two results");
    const PoolProblem problem{buffers.regions(),
                              buffers.map_shape(features),
                              buffers.map("features", features),
                              buffers.boxes(boxes),
                              buffers.per_box("image", image),
                              pooled->untyped_data(),
                              nullptr,
                              scale,
                              inclusive};
    return argmax.empty() ? problem : with_argmax(problem, buffers, at(argmax, 0));
  }
};

struct Gather {
  static constexpr const char* kName = "jax_roipool_gather_v1";
  static constexpr const char* kAttributes[] = {"channels_last"};

  static GatherProblem parse(Buffer features, Buffer argmax, Output pooled, bool channels_last) {
    const RegionBuffers buffers(*pooled, {channels_last});
    return {buffers.regions(), buffers.map_shape(features), buffers.map("features", features),
            static_cast<int32_t*>(buffers.per_bin("argmax", argmax, DataType::S32)),
            pooled->untyped_data()};
  }
};

// The backward pass on the CPU. With a 16-bit argmax, one more operand gives each box's image.
struct PoolAdjoint {
  static constexpr const char* kName = "jax_roipool_scatter_v1";
  static constexpr const char* kAttributes[] = {"channels_last"};

  static PoolAdjointProblem parse(Buffer pooled, Buffer argmax, RemainingArgs image,
                                  Output gradient, bool channels_last) {
    const RegionBuffers buffers(pooled, {channels_last});
    const bool is_narrow = argmax.element_type() == DataType::U16;
    require(image.size() == (is_narrow ? 1 : 0), "the operands", "do not go with the argmax");
    const PoolAdjointProblem problem{buffers.regions(),
                                     buffers.map_shape(*gradient),
                                     pooled.untyped_data(),
                                     nullptr,
                                     buffers.map("the gradient", *gradient),
                                     nullptr,
                                     is_narrow ? buffers.per_box("image", at(image, 0)) : nullptr};
    return with_argmax(problem, buffers, argmax);
  }
};

// The backward pass on CUDA, channels last. It also takes the boxes that gave the argmax, and its
// results after the gradient are workspaces.
struct TiledPoolAdjoint {
  static constexpr const char* kName = "jax_roipool_scatter_v3";
  static constexpr const char* kAttributes[] = {"scale", "inclusive"};

  static TiledPoolAdjointProblem parse(Buffer pooled, Buffer argmax, Buffer boxes, Buffer image,
                                       Buffer order, Output gradient, RemainingRets workspaces,
                                       double scale, bool inclusive) {
    const RegionBuffers buffers(pooled, {true});
    const Regions& regions = buffers.regions();
    const MapShape map = buffers.map_shape(*gradient);
    require(regions.rois <= kMaxIndex / regions.bins(), "R*ph*pw", "must be below 2^31 on CUDA");
    const PoolProblem forward{regions,
                              map,
                              nullptr,
                              buffers.boxes(boxes),
                              buffers.per_box("image", image),
                              pooled.untyped_data(),
                              nullptr,
                              scale,
                              inclusive};
    return {with_argmax(forward, buffers, argmax), buffers.map("the gradient", *gradient),
            buffers.tile_work(order, workspaces, 0, map.images)};
  }
};

}  // namespace roipool::ffi
