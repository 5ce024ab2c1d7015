// Grids within CUDA's limits, and the choice of a packet's width.
#pragma once

#include <stdexcept>

#include "cuda/device.cuh"

namespace roipool::cuda {

constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

struct Grid {
  int64_t x, y = 1, z = 1;

  bool fits() const { return x <= INT32_MAX && y <= 65535 && z <= 65535; }
};

template <class Kernel, class... Arguments>
void launch(Kernel kernel, Grid grid, int threads, Stream stream, const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (!grid.fits()) throw std::invalid_argument("the arrays need more blocks than CUDA allows");
  enqueue(kernel, dim3(grid.x, grid.y, grid.z), threads, stream, arguments...);
}

constexpr int kElementThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kElementThreads)
    each_element(const __grid_constant__ Body body, int64_t count) {
  const int64_t step = int64_t{gridDim.x} * kElementThreads;
  for (int64_t i = int64_t{blockIdx.x} * kElementThreads + threadIdx.x; i < count; i += step) {
    body(i);
  }
}

// Calls body(i) on the device for each i below `count`.
template <class Body>
void launch_over(int64_t count, Stream stream, const Body& body) {
  const Grid grid{lesser<int64_t>(ceil_div(count, kElementThreads), INT32_MAX)};
  launch(each_element<Body>, grid, kElementThreads, stream, body, count);
}

inline bool is_aligned(const void* array) {
  return reinterpret_cast<std::uintptr_t>(array) % 16 == 0;
}

template <class Pyramid>
bool arrays_are_aligned(const Pyramid& problem) {
  bool aligned = is_aligned(problem.pooled);
  for (int32_t i = 0; i < problem.level_count; ++i) aligned &= is_aligned(problem.levels[i].data);
  return aligned;
}

// The exponent of the least power of two that holds `packets`, up to a warp's width.
inline int lane_bits(int64_t packets) {
  int bits = 0;
  while (bits < 5 && (1 << bits) < packets) ++bits;
  return bits;
}

}  // namespace roipool::cuda
