// Sums and minima over the threads of a warp or a block. Every thread must take part.
#pragma once

#include "cuda/runtime/launch.cuh"

namespace roipool::cuda {

// The sum of the counts of the threads before this thread, and the sum over all threads.
template <class Count>
struct PrefixSum {
  Count before, total;
};

// The sum of the counts of the lanes up to and including this one.
template <class Count>
__device__ __forceinline__ Count sum_through_lane(Count count) {
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const Count other = __shfl_up_sync(kWholeWarp, count, distance);
    if (threadIdx.x % 32 >= distance) count += other;
  }
  return count;
}

// The prefix sum over a block. A barrier must come between two calls with the same `warp_totals`.
template <class Count, int kWarps>
__device__ __forceinline__ PrefixSum<Count> prefix_sum(Count count, Count (&warp_totals)[kWarps]) {
  const Count through = sum_through_lane(count);
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = through;
  __syncthreads();
  PrefixSum<Count> sum{through - count, 0};
  for (unsigned warp = 0; warp < kWarps; ++warp) {
    sum.total += warp_totals[warp];
    if (warp < threadIdx.x / 32) sum.before += warp_totals[warp];
  }
  return sum;
}

// The sum of the lanes' values. Every lane gets the same bits.
template <class Real>
__device__ __forceinline__ Real sum_of_warp(Real value) {
  for (int distance = 1; distance < 32; distance *= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

// The least of the lanes' 64-bit values. It finds the high 32 bits first, and then the low 32.
__device__ __forceinline__ uint64_t least_of_warp(uint64_t value) {
  const auto high = static_cast<uint32_t>(value >> 32);
  const uint32_t least = least_of_warp(high);
  return uint64_t{least} << 32 | least_of_warp(high == least ? static_cast<uint32_t>(value) : ~0U);
}

}  // namespace roipool::cuda
