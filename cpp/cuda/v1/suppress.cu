// NMS for functions that were saved with its version 1 call, which has no workspace for a chain.
#include "common/selection/nms.h"
#include "cuda/runtime/launch.cuh"

namespace roipool::cuda {
namespace {

// A block for each batch entry, which takes one candidate at a time.
template <class Real>
__global__ void __launch_bounds__(kElementThreads)
    suppress_in_turn(const __grid_constant__ SuppressProblem problem) {
  const int64_t entry = blockIdx.x;
  const auto rule = problem.rule<OverlapRule<Real>>(entry);
  int32_t* const result = problem.kept + entry * problem.size;
  int64_t kept = 0;
  for (int64_t place = 0; place < problem.candidates && kept < problem.size; ++place) {
    const auto own =
        problem.candidate(rule, entry, problem.order[entry * problem.candidates + place]);
    bool beaten = own.index < 0;
    // A thread reads only the results that it wrote itself.
    for (int64_t i = threadIdx.x; i < kept && !beaten; i += kElementThreads) {
      const auto rival = problem.candidate(rule, entry, result[i]);
      beaten = rival.group == own.group &&
               rule.iou(rival.box, own.box, rule.most_shared(rival.box, own.box)) > rule.threshold;
    }
    if (__syncthreads_or(beaten)) continue;
    if (kept % kElementThreads == threadIdx.x) result[kept] = own.index;
    ++kept;
  }
  for (int64_t i = kept + threadIdx.x; i < problem.size; i += kElementThreads) result[i] = -1;
}

}  // namespace

template <>
void solve(const SuppressProblem& problem, Stream stream) {
  with_real(problem.element, [&](auto type) {
    launch<suppress_in_turn<decltype(type)>>({problem.batch}, kElementThreads, stream, problem);
  });
}

}  // namespace roipool::cuda
