// All that the kernels know of CUDA. tests/cuda_on_host replaces this file, to run them on a CPU.
//
// A kernel is a struct with `kThreads`, a `Shared` type and `run(block, shared)`. Its threads act
// only inside `block.each`, and talk only through memory, from one `each` to the next.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

#include "common/element.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace roipool::cuda {

using Stream = cudaStream_t;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline void clear(void* data, int64_t bytes, Stream stream) {
  if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, stream));
}

#ifdef __CUDACC__

#define ROIPOOL_DEVICE __device__ __forceinline__

struct Block {
  int64_t index;

  template <class Body>
  ROIPOOL_DEVICE void each(const Body& body) const {
    __syncthreads();
    body(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
};

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads)
    run_blocks(const __grid_constant__ Kernel kernel, int64_t blocks) {
  __shared__ typename Kernel::Shared shared;
  for (int64_t index = blockIdx.x; index < blocks; index += gridDim.x) {
    kernel.run(Block{index}, shared);
  }
}

template <class Kernel>
void launch(const Kernel& kernel, int64_t blocks, Stream stream) {
  if (blocks == 0) return;
  const auto grid = static_cast<unsigned>(lesser<int64_t>(blocks, INT32_MAX));
  run_blocks<<<grid, Kernel::kThreads, 0, stream>>>(kernel, blocks);
  check(cudaGetLastError());
}

template <class To, class From>
ROIPOOL_DEVICE To cast(From value) {
  if constexpr (std::is_same_v<From, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else {
    return convert<To>(value);
  }
}

// Adds to N adjacent values. Four floats or more are aligned to 16 bytes.
template <int N, class Real>
ROIPOOL_DEVICE void atomic_add(Real* target, const Real* values) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (std::is_same_v<Real, float> && N % 4 == 0) {
    for (int i = 0; i < N; i += 4) {
      atomicAdd(reinterpret_cast<float4*>(target + i),
                make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]));
    }
  } else
#endif
  {
    for (int i = 0; i < N; ++i) atomicAdd(target + i, values[i]);
  }
}

#endif

}  // namespace roipool::cuda
