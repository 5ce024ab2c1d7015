// Frozen kernels, for functions that release 0.1 saved. Those functions' calls lack what the living
// kernels need: the boxes, or a workspace. The backward passes here add atomically, so the last
// bits of their gradients vary from run to run.
#include "common/selection/nms.h"
#include "cuda/pool/by_element.cuh"
#include "cuda/sampling/by_element.cuh"

namespace roipool::cuda {
namespace {

template <class T>
struct PoolAdjoint : PoolAdjointProblem {
  __device__ void operator()(int64_t index) const {
    const int64_t source = source_of(*this, index);
    if (source < 0) return;
    atomicAdd(static_cast<RealOf<T>*>(gradient) + source,
              cast<RealOf<T>>(static_cast<const T*>(pooled)[index]));
  }
};

template <class T>
struct AlignAdjoint : AlignProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    const Real value = cast<Real>(static_cast<const T*>(pooled)[index]);
    for_cells<Real>(*this, index, [&](void* map, int64_t offset, Real weight) {
      atomicAdd(static_cast<Real*>(map) + offset, weight * value);
    });
  }
};

// A block takes one batch entry, and tests one candidate at a time against the kept boxes.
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
void solve(const PoolAdjointProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  clear(problem.gradient, regions.size(problem.map) * real_bytes(regions.element), stream);
  launch_over_pooled<PoolAdjoint>(problem, stream);
}

template <>
void solve(const AlignAdjointProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  for (int32_t i = 0; i < problem.level_count; ++i) {
    const AlignLevel& level = problem.levels[i];
    clear(level.data, regions.size(level.map) * real_bytes(regions.element), stream);
  }
  launch_over_pooled<AlignAdjoint, AlignProblem>(problem, stream);
}

template <>
void solve(const SuppressProblem& problem, Stream stream) {
  with_real(problem.element, [&](auto type) {
    launch<suppress_in_turn<decltype(type)>>({problem.batch}, kElementThreads, stream, problem);
  });
}

}  // namespace roipool::cuda
