// The backward passes of functions that were saved with version 1 calls. They add up their
// gradients atomically, in float32 or float64, so the last bits vary from run to run.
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

}  // namespace roipool::cuda
