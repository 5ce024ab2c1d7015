// RoI Align with a thread for each element of the result, in either layout and at any size. It is
// slow, and serves only arrays that outgrow the main kernel's grid, and the NCHW of version 1
// calls.
#pragma once

#include "common/sampling/align.h"
#include "cuda/runtime/bin_place.cuh"

namespace roipool::cuda {

// Calls visit(the level's data, offset, weight) for the cells of an element's bin.
template <class Real, class Visit>
__device__ BoxKind for_cells(const AlignProblem& problem, int64_t index, const Visit& visit) {
  const Regions& regions = problem.regions;
  const BinPlace at(regions, index);
  const AlignBox<Real> box = align_box<Real>(problem, at.box);
  const AlignLevel& level = problem.levels[box.level];
  const int64_t origin = regions.offset(box.image, level.map.cells(), at.channel);
  box.for_cells(at.y, at.x, level.map.whole(), [&](int32_t y, int32_t x, Real weight) {
    const int32_t cell = y * level.map.width + x;
    visit(level.data, origin + cell * regions.strides(level.map.cells()).cell, weight);
  });
  return box.kind;
}

template <class T>
struct AlignElement : AlignProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    Real sum = 0;
    const BoxKind kind = for_cells<Real>(*this, index, [&](void* map, int64_t offset, Real weight) {
      Real value;
      if (map_type == MapType::kLikeResult) {
        value = cast<Real>(static_cast<const T*>(map)[offset]);
      } else if (map_type == MapType::kBytes) {
        value = cast<Real>(static_cast<const std::uint8_t*>(map)[offset]);
      } else {
        value = cast<Real>(static_cast<const Boolean*>(map)[offset]);
      }
      sum = fma(weight, value, sum);
    });
    static_cast<T*>(pooled)[index] = cast<T>(sum + fill_value<Real>(kind));
  }
};

}  // namespace roipool::cuda
