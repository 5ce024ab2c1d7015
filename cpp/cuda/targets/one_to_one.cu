// One-to-one matching: a block takes one batch entry, and its threads share out the tasks.
#include "common/targets/one_to_one.h"
#include "cuda/runtime/warp.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / 32;

// Maps a distance to an integer that sorts in the same order. Adding 0 turns -0 into +0.
__device__ __forceinline__ uint64_t key_of(double distance) {
  const auto bits = bit_cast<uint64_t>(distance + 0.0);
  return bits >> 63 != 0 ? ~bits : bits | uint64_t{1} << 63;
}

__device__ __forceinline__ NearTask nearest_of_warp(NearTask own) {
  const uint64_t key = key_of(own.distance);
  const uint64_t least = least_of_warp(key);
  return {bit_cast<double>(least >> 63 != 0 ? least ^ uint64_t{1} << 63 : ~least),
          least_of_warp(key == least ? own.tag : ~0U)};
}

class Block {
 public:
  static constexpr int kSize = kThreads;

  __device__ __forceinline__ static int rank() { return static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ static void meet() { __syncthreads(); }

  // The nearest of all threads' tasks. Successive calls use the two rows of `of_warps` in turn, so
  // that one barrier is enough.
  __device__ __forceinline__ NearTask nearest(NearTask own) {
    __shared__ NearTask of_warps[2][kWarps];
    turn_ ^= 1;
    const NearTask best = nearest_of_warp(own);
    if (threadIdx.x % 32 == 0) of_warps[turn_][threadIdx.x / 32] = best;
    __syncthreads();
    return nearest_of_warp(of_warps[turn_][threadIdx.x % kWarps]);
  }

  template <class Choose>
  __device__ __forceinline__ static int32_t list(int64_t count, const Choose& choose,
                                                 int32_t* list) {
    __shared__ int32_t warp_totals[kWarps];
    int32_t length = 0;
    for (int64_t first = 0; first < count; first += kThreads) {
      const int64_t i = first + threadIdx.x;
      const int32_t chosen = i < count ? choose(static_cast<int32_t>(i)) : -1;
      const PrefixSum<int32_t> sum = prefix_sum<int32_t>(chosen >= 0, warp_totals);
      if (chosen >= 0) list[length + sum.before] = chosen;
      length += sum.total;
      __syncthreads();
    }
    return length;
  }

 private:
  int turn_ = 0;
};

template <class Real>
__global__ void __launch_bounds__(kThreads) match(const __grid_constant__ OneToOneProblem problem) {
  Block crew;
  Assignment<Real, Block> assignment(problem, blockIdx.x, crew);
  assignment.solve([&](int32_t agent, int32_t task) { return assignment.given_cost(agent, task); });
}

}  // namespace

template <>
void solve(const OneToOneProblem& problem, Stream stream) {
  with_real(problem.element, [&](auto type) {
    launch<match<decltype(type)>>({problem.batch}, kThreads, stream, problem);
  });
}

}  // namespace roipool::cuda
