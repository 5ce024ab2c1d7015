// What the kernels over points share: a row's threads, and the walk over a row's points. A row is
// one head of one query.
#pragma once

#include "common/points/points.h"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/packet.cuh"

namespace roipool::cuda {

constexpr int kPointThreads = 128;

// A row has 2^bits adjacent threads, at most a warp. Threads past the last row repeat that row, so
// that they can take part in shuffles. Such threads are not live, and must write nothing.
struct RowThread {
  int64_t row;
  int lane, lanes;
  bool is_live;

  __device__ __forceinline__ RowThread(const PointGeometry& geometry, int bits)
      : row((int64_t{blockIdx.x} * kPointThreads + threadIdx.x) >> bits),
        lane(static_cast<int>(threadIdx.x % (1U << bits))),
        lanes(1 << bits),
        is_live(row < geometry.rows()) {
    row = lesser(row, geometry.rows() - 1);
  }

  static Grid grid(const PointGeometry& geometry, int bits) {
    return {ceil_div(geometry.rows() << bits, kPointThreads)};
  }

  // Combines a value over the row's threads. Each thread gets the same bits.
  template <class Value, class Combine>
  __device__ __forceinline__ Value over_row(Value value, const Combine& combine) const {
    for (int distance = 1; distance < lanes; distance *= 2) {
      value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
    }
    return value;
  }
};

template <class Real>
__device__ __forceinline__ WeightedPoint<Real> point_at(const void* points, const void* weights,
                                                        int64_t index) {
  const Real* const pair = static_cast<const Real*>(points) + 2 * index;
  return {__ldg(pair), __ldg(pair + 1), __ldg(static_cast<const Real*>(weights) + index)};
}

// Calls visit(the point's index, Stencil) for a row's points, in order. On each level it visits
// every `step`th point, from the `first`th on.
template <class Real, class Visit>
__device__ __forceinline__ void for_stencils(const PointGeometry& geometry, int64_t row,
                                             const Visit& visit, int first = 0, int step = 1) {
  int64_t start = row * geometry.row_points();
  for (int32_t i = 0; i < geometry.level_count; ++i, start += geometry.level_points) {
    const auto level = geometry.level<Real>(i);
    ROIPOOL_NO_UNROLL
    for (int64_t index = start + first; index < start + geometry.level_points; index += step) {
      visit(index, Stencil<OnePoint<Real>>(
                       geometry, level, point_at<Real>(geometry.points, geometry.weights, index)));
    }
  }
}

// Calls body(a value of the element type, N). The constant N is the number of channels in the
// widest packet that both arrays allow.
template <class Body>
void with_packets(const PointGeometry& geometry, const void* first, const void* second,
                  const Body& body) {
  with_element(geometry.element, [&](auto type) {
    constexpr int N = kWide<decltype(type)>;
    if (geometry.channels % N == 0 && is_aligned(first) && is_aligned(second)) {
      body(type, std::integral_constant<int, N>{});
    } else {
      body(type, std::integral_constant<int, 1>{});
    }
  });
}

}  // namespace roipool::cuda
