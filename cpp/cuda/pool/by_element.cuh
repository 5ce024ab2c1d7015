// Pooling with a thread for each element of the result, in either layout and at any size. It is
// slow, and serves only arrays that outgrow the main kernel's grid, and the NCHW of version 1
// calls.
#pragma once

#include "common/pool/pool.h"
#include "cuda/runtime/bin_place.cuh"

namespace roipool::cuda {

template <class T>
struct PoolElement : PoolProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    const BinPlace at(regions, index);
    const PoolBox<Real> box = pool_box<Real>(*this, at.box);
    Real best = fill_value<Real>(box.kind);
    int32_t where = -1;
    for (int32_t y = box.y.bin(at.y).begin; y < box.y.bin(at.y).end; ++y) {
      for (int32_t x = box.x.bin(at.x).begin; x < box.x.bin(at.x).end; ++x) {
        const int32_t cell = (box.image * map.height + y) * map.width + x;
        const int64_t offset = argmax_offset(regions, map, at.box / regions.rois, at.channel, cell);
        const Real value = cast<Real>(static_cast<const T*>(features)[offset]);
        if (where < 0 || replaces(value, best)) best = value, where = cell;
      }
    }
    static_cast<T*>(pooled)[index] = cast<T>(best);
    if (argmax != nullptr) argmax[index] = where;
    if (narrow_argmax != nullptr) {
      narrow_argmax[index] =
          static_cast<uint16_t>(where < 0 ? -1 : where - box.image * map.cells());
    }
  }
};

// The offset in the features that the argmax of pooled element `index` points to, or -1.
template <class Problem>
__device__ int64_t source_of(const Problem& problem, int64_t index) {
  const BinPlace at(problem.regions, index);
  return argmax_offset(problem.regions, problem.map, at.box / problem.regions.rois, at.channel,
                       problem.argmax[index]);
}

}  // namespace roipool::cuda
