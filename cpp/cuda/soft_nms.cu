// Soft-NMS. A block takes one batch entry, and each thread owns the scores of every 1,024th box.
#include "common/soft_nms.h"
#include "cuda/launch.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 1024;

template <class Real>
__device__ __forceinline__ Leader<Real> best_of_warp(Leader<Real> own) {
  for (int distance = 1; distance < 32; distance *= 2) {
    own.take({__shfl_xor_sync(kWholeWarp, own.score, distance),
              __shfl_xor_sync(kWholeWarp, own.index, distance)});
  }
  return own;
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 1)
    rescore(const __grid_constant__ SoftProblem problem) {
  // Steps use the two rows in turn, and so need one barrier each.
  __shared__ Leader<Real> of_warps[2][kThreads / 32];

  const int64_t entry = blockIdx.x;
  const int64_t first = entry * problem.count;
  const Decay<Real> decay = problem.decay<Real>(entry);
  const Leader<Real> nobody = problem.nobody<Real>(entry);
  const Real* const boxes = static_cast<const Real*>(problem.boxes) + 4 * first;
  const int32_t* const groups = problem.groups + first;
  Real* const scores = static_cast<Real*>(problem.remaining) + first;

  Leader<Real> own = nobody;
  for (int64_t i = threadIdx.x; i < problem.count; i += kThreads) {
    scores[i] = static_cast<const Real*>(problem.scores)[first + i];
    own.take({scores[i], static_cast<int32_t>(i)});
  }
  int64_t place = 0;
  for (; place < problem.size; ++place) {
    own = best_of_warp(own);
    if (threadIdx.x % 32 == 0) of_warps[place % 2][threadIdx.x / 32] = own;
    __syncthreads();
    const Leader<Real> leader = best_of_warp(of_warps[place % 2][threadIdx.x % 32]);
    if (leader.index < 0) break;
    if (threadIdx.x == 0) problem.write(entry, place, leader);

    const Box<Real> winner = decay.rule.box(boxes + int64_t{4} * leader.index);
    const int32_t group = groups[leader.index];
    own = nobody;
    for (int64_t i = threadIdx.x; i < problem.count; i += kThreads) {
      const Box<Real> box = decay.rule.box(boxes + 4 * i);
      const Real shared = decay.rule.most_shared(winner, box);
      Real score = scores[i];
      if (i == leader.index) {
        scores[i] = score = not_a_number<Real>();
      } else if (shared > 0 && groups[i] == group) {
        const Real iou = decay.rule.iou(winner, box, shared);
        if (iou > decay.rule.threshold) scores[i] = score *= decay.factor(iou);
      }
      own.take({score, static_cast<int32_t>(i)});
    }
  }
  for (place += threadIdx.x; place < problem.size; place += kThreads) {
    problem.write(entry, place, nobody);
  }
}

}  // namespace

template <>
void solve(const SoftProblem& problem, Stream stream) {
  with_real(problem.element, [&](auto type) {
    launch(rescore<decltype(type)>, {problem.batch}, kThreads, stream, problem);
  });
}

}  // namespace roipool::cuda
