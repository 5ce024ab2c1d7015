// Helpers for kernels that give each element of the pooled array a thread.
#pragma once

#include "common/regions.h"
#include "cuda/runtime/launch.cuh"

namespace roipool::cuda {

// Where an element of the pooled array lies, in either layout.
struct BinPlace {
  int64_t box, channel;
  int32_t bin, y, x;

  __device__ BinPlace(const Regions& regions, int64_t element)
      : box(element / (regions.bins() * regions.channels)) {
    const int64_t within = element - box * regions.bins() * regions.channels;
    const int64_t inner = regions.channels_last ? regions.channels : regions.bins();
    channel = regions.channels_last ? within % inner : within / inner;
    bin = static_cast<int32_t>(regions.channels_last ? within / inner : within % inner);
    y = bin / regions.bins_x;
    x = bin % regions.bins_x;
  }
};

// Runs `Kernel<the element type>` on each element of the pooled array.
template <template <class> class Kernel, class Problem>
void launch_over_pooled(const Problem& problem, Stream stream) {
  with_element(problem.regions.element, [&](auto type) {
    launch_over(problem.regions.size(), stream, Kernel<decltype(type)>{problem});
  });
}

}  // namespace roipool::cuda
