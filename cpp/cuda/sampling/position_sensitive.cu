// R-FCN's two poolers, channels last.
#include "common/sampling/position_sensitive.h"
#include "cuda/runtime/bin_place.cuh"
#include "cuda/sampling/listed_adjoint.cuh"

namespace roipool::cuda {
namespace {

// A thread takes one element of the result. No two of them read the same channel of a cell.
template <class Sampling, class T>
struct SumBin : AlignProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    const BinPlace at(regions, index);
    const auto box = Sampling::template box<Real>(*this, at.box);
    const MapShape& map = levels[box.level].map;
    const int64_t cell_stride = regions.channels * regions.depth;
    const T* const origin = static_cast<const T*>(levels[box.level].data) +
                            box.image * map.cells() * cell_stride + at.channel * regions.depth +
                            at.bin;
    auto sum = Packet<Real, 1>::of(fill_value<Real>(box.kind));
    box.for_cells(at.y, at.x, map.whole(), [&](int32_t y, int32_t x, Real weight) {
      sum.add(weight,
              Packet<T, 1>::widen(Packet<T, 1>::load(origin + (y * map.width + x) * cell_stride)));
    });
    sum.template as<T>().store(static_cast<T*>(pooled) + index);
  }
};

template <class Sampling>
void enqueue_sums(const SampleProblem<Sampling>& problem, Stream stream) {
  require_channels_last(problem.regions);
  with_element(problem.regions.element, [&](auto type) {
    launch_over(problem.regions.size(), stream, SumBin<Sampling, decltype(type)>{problem});
  });
}

}  // namespace

template <>
void solve(const SampleProblem<PsAlign>& problem, Stream stream) {
  enqueue_sums(problem, stream);
}

template <>
void solve(const SampleAdjointProblem<PsAlign>& problem, Stream stream) {
  listed::enqueue_adjoint(problem, stream);
}

template <>
void solve(const SampleProblem<PsPool>& problem, Stream stream) {
  enqueue_sums(problem, stream);
}

template <>
void solve(const SampleAdjointProblem<PsPool>& problem, Stream stream) {
  listed::enqueue_adjoint(problem, stream);
}

}  // namespace roipool::cuda
