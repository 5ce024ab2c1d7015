// A thread for each element of the pooled array, in either layout and at any size. These kernels
// serve the gather, forward passes that outgrow a grid, and what only version 1 calls ask for:
// NCHW, NMS without a workspace, and gradients that are added up atomically in float32 or float64.
#include "common/align.h"
#include "common/nms.h"
#include "common/pool.h"
#include "cuda/bin_place.cuh"

namespace roipool::cuda {
namespace {

template <class T>
struct Pool : PoolProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    const BinPlace at(regions, index);
    const PoolBox<Real> box = pool_box<Real>(*this, at.box);
    Real best = fill_value<Real>(box.kind);
    int32_t where = -1;
    for (int32_t y = box.y.bin(at.y).begin; y < box.y.bin(at.y).end; ++y) {
      for (int32_t x = box.x.bin(at.x).begin; x < box.x.bin(at.x).end; ++x) {
        const int32_t cell = (box.image * map.height + y) * map.width + x;
        const int64_t offset = argmax_offset(regions, map, at.box / regions.rois, at.channel, cell);
        const Real value = cast<Real>(static_cast<const T*>(features)[offset]);
        if (where < 0 || replaces(value, best)) best = value, where = cell;
      }
    }
    static_cast<T*>(pooled)[index] = cast<T>(best);
    if (argmax != nullptr) argmax[index] = where;
  }
};

template <class Problem>
__device__ int64_t source_of(const Problem& problem, int64_t index) {
  const BinPlace at(problem.regions, index);
  return argmax_offset(problem.regions, problem.map, at.box / problem.regions.rois, at.channel,
                       problem.argmax[index]);
}

template <class T>
struct Gather : GatherProblem {
  __device__ void operator()(int64_t index) const {
    const int64_t source = source_of(*this, index);
    static_cast<T*>(pooled)[index] = source < 0 ? T{} : static_cast<const T*>(features)[source];
  }
};

template <class T>
struct Scatter : ScatterProblem {
  __device__ void operator()(int64_t index) const {
    const int64_t source = source_of(*this, index);
    if (source < 0) return;
    atomicAdd(static_cast<RealOf<T>*>(gradient) + source,
              cast<RealOf<T>>(static_cast<const T*>(pooled)[index]));
  }
};

// Calls visit(the level's data, offset, weight) for the cells of an element's bin.
template <class Real, class Visit>
__device__ BoxKind for_cells(const AlignProblem& problem, int64_t index, const Visit& visit) {
  const Regions& regions = problem.regions;
  const BinPlace at(regions, index);
  const AlignBox<Real> box = align_box<Real>(problem, at.box);
  const AlignLevel& level = problem.levels[box.level];
  const int64_t origin = regions.offset(box.image, level.map.cells(), at.channel);
  box.for_cells(at.y, at.x, level.map.whole(), [&](int32_t y, int32_t x, Real weight) {
    const int32_t cell = y * level.map.width + x;
    visit(level.data, origin + cell * regions.strides(level.map.cells()).cell, weight);
  });
  return box.kind;
}

template <class T>
struct Align : AlignProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    Real sum = 0;
    const BoxKind kind = for_cells<Real>(*this, index, [&](void* map, int64_t offset, Real weight) {
      Real value;
      if (map_type == MapType::kLikeResult) {
        value = cast<Real>(static_cast<const T*>(map)[offset]);
      } else if (map_type == MapType::kBytes) {
        value = cast<Real>(static_cast<const std::uint8_t*>(map)[offset]);
      } else {
        value = cast<Real>(static_cast<const Boolean*>(map)[offset]);
      }
      sum = fma(weight, value, sum);
    });
    static_cast<T*>(pooled)[index] = cast<T>(sum + fill_value<Real>(kind));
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

template <template <class> class Kernel, class Problem>
void launch_over_pooled(const Problem& problem, Stream stream) {
  with_element(problem.regions.element, [&](auto type) {
    launch_over(problem.regions.size(), stream, Kernel<decltype(type)>{problem});
  });
}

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
void solve_simply(const PoolProblem& problem, Stream stream) {
  launch_over_pooled<Pool>(problem, stream);
}

template <>
void solve_simply(const AlignProblem& problem, Stream stream) {
  launch_over_pooled<Align>(problem, stream);
}

template <>
void solve(const GatherProblem& problem, Stream stream) {
  launch_over_pooled<Gather>(problem, stream);
}

template <>
void solve(const ScatterProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  clear(problem.gradient, regions.size(problem.map) * real_bytes(regions.element), stream);
  launch_over_pooled<Scatter>(problem, stream);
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
