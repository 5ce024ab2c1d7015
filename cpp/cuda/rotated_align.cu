// RoI Align of rotated boxes.
#include "common/rotated_align.h"
#include "cuda/sampling.cuh"

namespace roipool::cuda {

template <>
void solve(const SampleProblem<Rotated>& problem, Stream stream) {
  enqueue_sums(problem, stream);
}

template <>
void solve(const SpreadProblem<Rotated>& problem, Stream stream) {
  enqueue_spread(problem, stream);
}

}  // namespace roipool::cuda
