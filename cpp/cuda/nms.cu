// NMS of upright boxes, in groups or in classes.
#include "cuda/suppression.cuh"

namespace roipool::cuda {

template <>
void solve(const ChainedSuppressProblem& problem, Stream stream) {
  chain::enqueue_rounds<OverlapRule>(problem, stream);
}

}  // namespace roipool::cuda
