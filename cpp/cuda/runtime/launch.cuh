// Launches kernels on grids within CUDA's limits, and chooses how many lanes share a cell.
#pragma once

#include <stdexcept>

#include "common/regions.h"
#include "cuda/runtime/device.cuh"

namespace roipool::cuda {

constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

struct Grid {
  static constexpr int64_t kMostY = 65535;  // the limit of both y and z

  int64_t x, y = 1, z = 1;

  bool fits() const { return x <= INT32_MAX && y <= kMostY && z <= kMostY; }
};

inline void require_fits(Grid grid) {
  if (!grid.fits()) throw std::invalid_argument("the arrays need more blocks than CUDA allows");
}

// Checks the layout for kernels that need channels last, and count the bytes of a cell in 32 bits.
inline void require_channels_last(const Regions& regions) {
  if (!regions.channels_last) throw std::invalid_argument("channels must be last on CUDA");
  if (regions.channels > 1 << 28) throw std::invalid_argument("channels must be at most 2^28");
}

template <auto kKernel, class... Arguments>
void launch(Grid grid, int threads, Stream stream, const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  require_fits(grid);
  if (stream.only_loads) return load<kKernel>();
  enqueue<kKernel>(dim3(grid.x, grid.y, grid.z), threads, stream, arguments...);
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
  launch<each_element<Body>>(grid, kElementThreads, stream, body, count);
}

// Calls `body` with the flag as a compile-time constant, which can choose a kernel's instantiation.
template <class Body>
void with_constant(bool flag, const Body& body) {
  flag ? body(std::true_type{}) : body(std::false_type{});
}

inline bool is_aligned(const void* array) {
  return reinterpret_cast<std::uintptr_t>(array) % 16 == 0;
}

// The exponent of the least power of two that is at least `count`.
constexpr int bits_to_hold(int64_t count) {
  int bits = 0;
  while ((int64_t{1} << bits) < count) ++bits;
  return bits;
}

// The exponent of the number of lanes that share a cell's packets of channels: the least power of
// two that gives each packet a lane, but at most a warp.
inline int lane_bits(int64_t packets) { return lesser(bits_to_hold(packets), 5); }

}  // namespace roipool::cuda
