// What only a GPU has. tests/cuda_on_host replaces this file, to run the kernels on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/atomic>
#include <stdexcept>

#include "cuda/solve.h"

#define ROIPOOL_COLD __device__ __noinline__

namespace roipool::cuda {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline void clear(void* data, int64_t bytes, Stream stream) {
  if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, stream));
}

template <class Kernel, class... Arguments>
void enqueue(Kernel kernel, dim3 grid, int threads, Stream stream, const Arguments&... arguments) {
  kernel<<<grid, threads, 0, stream>>>(arguments...);
  check(cudaGetLastError());
}

template <class To, class From>
__device__ __forceinline__ To cast(From value) {
  if constexpr (std::is_same_v<From, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return convert<To>(value);
  }
}

// NaN if either is NaN, and either of two zeros. One instruction for floats from sm_80 on.
template <class Real>
__device__ __forceinline__ Real max_or_nan(Real a, Real b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Real, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
    return b > a || b != b ? b : a;
}

using SharedWord = ::cuda::atomic_ref<unsigned long long, ::cuda::thread_scope_device>;

__device__ __forceinline__ unsigned long long load_acquire(unsigned long long* word) {
  return SharedWord(*word).load(::cuda::memory_order_acquire);
}

__device__ __forceinline__ void store_release(unsigned long long* word, unsigned long long value) {
  SharedWord(*word).store(value, ::cuda::memory_order_release);
}

}  // namespace roipool::cuda
