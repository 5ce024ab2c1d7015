// The CUDA kernels, one for each kind of problem. They only enqueue work on the stream.
// Gradients are of the type that is summed in: float32 for half-precision features.
#pragma once

#include "common/align.h"
#include "common/nms.h"
#include "common/pool.h"
#include "cuda/device.h"

namespace roipool::cuda {

void solve(const PoolProblem& problem, Stream stream);
void solve(const GatherProblem& problem, Stream stream);
void solve(const ScatterProblem& problem, Stream stream);
void solve(const SuppressProblem& problem, Stream stream);
void solve(const AlignProblem& problem, Stream stream);
void solve(const AlignAdjointProblem& problem, Stream stream);

}  // namespace roipool::cuda
