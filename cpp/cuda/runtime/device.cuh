// The operations that only a GPU has. tests/support/cuda_on_host replaces this file, to run the
// kernels on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <stdexcept>

#include "cuda/solve.h"

#define ROIPOOL_COLD __device__ __noinline__

namespace roipool::cuda {

// CUDA keeps a failed call's error until it is read. Left unread, it would fail XLA's next check.
inline void check_last_call() {
  const cudaError_t status = cudaGetLastError();
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline void clear(void* data, int64_t bytes, Stream stream) {
  if (bytes == 0 || stream.only_loads) return;
  cudaMemsetAsync(data, 0, bytes, stream.handle);
  check_last_call();
}

// Asking for a kernel's attributes loads it on the current card.
template <auto kKernel>
void load() {
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, kKernel);
  check_last_call();
}

template <auto kKernel, class... Arguments>
void enqueue(dim3 grid, int threads, Stream stream, const Arguments&... arguments) {
  kKernel<<<grid, threads, 0, stream.handle>>>(arguments...);
  check_last_call();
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

// The greater of `a` and `b`, or NaN if either is NaN. Given +0 and -0, it may return either zero.
// For floats this is one instruction from sm_80 on.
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

// The least of all lanes' values. One instruction from sm_80 on.
__device__ __forceinline__ uint32_t least_of_warp(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(~0U, value);
#else
  for (int distance = 1; distance < 32; distance *= 2) {
    value = min(value, __shfl_xor_sync(~0U, value, distance));
  }
  return value;
#endif
}

// `load_acquire` and `store_release` access a word through which blocks signal each other. They are
// written in PTX, as <cuda/atomic> is slow to compile.
__device__ __forceinline__ unsigned long long load_acquire(unsigned long long* word) {
  unsigned long long value;
  asm volatile("ld.acquire.gpu.b64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

__device__ __forceinline__ void store_release(unsigned long long* word, unsigned long long value) {
  asm volatile("st.release.gpu.b64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

}  // namespace roipool::cuda
