// NMS of upright and rotated boxes, in groups or in classes.
#include "common/boxes/rotated_iou.h"
#include "cuda/selection/suppression.cuh"

namespace roipool::cuda {

template <>
void solve(const ChainedSuppressProblem& problem, Stream stream) {
  chain::enqueue_rounds<OverlapRule>(problem, stream);
}

template <>
void solve(const RotatedSuppressProblem& problem, Stream stream) {
  chain::enqueue_rounds<RotatedRule>(problem, stream);
}

}  // namespace roipool::cuda
