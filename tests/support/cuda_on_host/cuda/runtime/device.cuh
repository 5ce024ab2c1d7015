// Stands in for cpp/cuda/runtime/device.cuh, and for the parts of CUDA C++ that the kernels use.
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "blocks.h"
#include "cuda/solve.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __device__
#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // shared_memory.ld gathers these
#define ROIPOOL_COLD

// UBSan checks the alignment that a GPU's loads and stores need.
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

using std::fabs, std::fma, std::isnan, std::min;

inline int __syncthreads_count(bool holds) { return on_host::meet_block(holds); }
inline bool __syncthreads_or(bool holds) { return on_host::meet_block(holds) != 0; }
inline void __syncthreads() { on_host::meet_block(false); }
inline void __syncwarp() { on_host::meet_warp(0); }

inline unsigned __ballot_sync(unsigned /*lanes*/, bool holds) {
  const uint64_t* const offers = on_host::meet_warp(holds);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= offers[lane] << lane;
  return votes;
}

template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, unsigned lane) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  memcpy(&value, on_host::meet_warp(bits) + lane % 32, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int mask) {
  return __shfl_sync(lanes, value, threadIdx.x ^ mask);
}

template <class T>
T __shfl_up_sync(unsigned lanes, T value, unsigned by) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 < by ? threadIdx.x : threadIdx.x - by);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(static_cast<int>(bits)); }
inline int __clz(unsigned bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
inline float __uint_as_float(unsigned bits) { return roipool::bit_cast<float>(bits); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T __ldcg(const T* address) {
  return *address;
}

template <class T>
void __stcs(T* address, T value) {
  *address = value;
}
// NOLINTEND(bugprone-reserved-identifier)

template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

template <class T>
T atomicAnd(T* address, T value) {
  return std::exchange(*address, *address & value);
}

template <class T>
T atomicOr(T* address, T value) {
  return std::exchange(*address, *address | value);
}

template <class T>
T atomicMax(T* address, T value) {
  return std::exchange(*address, std::max(*address, value));
}

namespace roipool::cuda {

inline void clear(void* data, int64_t bytes, Stream stream) {
  if (bytes > 0 && !stream.only_loads) memset(data, 0, bytes);
}

template <auto kKernel>
const char* name_of() {
  return __PRETTY_FUNCTION__;
}

// Made when the module loads, for each kernel that any code could launch.
template <auto kKernel>
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
bool& was_launched = on_host::kernels()[name_of<kKernel>()];

template <auto kKernel>
void load() {
  on_host::loaded().insert(name_of<kKernel>());
}

template <auto kKernel, class... Arguments>
void enqueue(dim3 grid, int threads, Stream /*stream*/, const Arguments&... arguments) {
  if (on_host::loaded().count(name_of<kKernel>()) == 0) {
    throw std::logic_error(std::string("launched, but not loaded first: ") + name_of<kKernel>());
  }
  was_launched<kKernel> = true;
  on_host::run_grid(grid, threads, [&] { kKernel(arguments...); });
}

template <class To, class From>
To cast(From value) {
  return convert<To>(value);
}

// As the instruction does, this ranks +0 above -0.
template <class Real>
Real max_or_nan(Real a, Real b) {
  return b > a || b != b || (b == a && std::signbit(a)) ? b : a;
}

inline uint32_t least_of_warp(uint32_t value) {
  const uint64_t* const offers = on_host::meet_warp(value);
  return *std::min_element(offers, offers + 32);
}

inline unsigned long long load_acquire(unsigned long long* word) { return on_host::observe(word); }

inline void store_release(unsigned long long* word, unsigned long long value) {
  on_host::publish(word, value);
}

}  // namespace roipool::cuda
