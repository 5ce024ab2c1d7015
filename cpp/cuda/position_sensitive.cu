// R-FCN's two poolers.
#include "common/position_sensitive.h"
#include "cuda/sampling.cuh"

namespace roipool::cuda {

template <>
void solve(const SampleProblem<PsAlign>& problem, Stream stream) {
  enqueue_sums(problem, stream);
}

template <>
void solve(const SpreadProblem<PsAlign>& problem, Stream stream) {
  enqueue_spread(problem, stream);
}

template <>
void solve(const SampleProblem<PsPool>& problem, Stream stream) {
  enqueue_sums(problem, stream);
}

template <>
void solve(const SpreadProblem<PsPool>& problem, Stream stream) {
  enqueue_spread(problem, stream);
}

}  // namespace roipool::cuda
