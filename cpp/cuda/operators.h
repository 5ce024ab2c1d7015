// The CUDA kernels, one for each kind of problem. They only enqueue work on the stream.
#pragma once

#include "common/align.h"
#include "common/nms.h"
#include "common/pool.h"

struct CUstream_st;

namespace roipool::cuda {

using Stream = CUstream_st*;

void solve(const PoolProblem& problem, Stream stream);
void solve(const TiledScatterProblem& problem, Stream stream);
void solve(const AlignProblem& problem, Stream stream);
void solve(const TiledAdjointProblem& problem, Stream stream);
void solve(const ChainedSuppressProblem& problem, Stream stream);

// Simple and slow, for either layout and any size: see simple.cu.
void solve_simply(const PoolProblem& problem, Stream stream);
void solve_simply(const AlignProblem& problem, Stream stream);
void solve(const GatherProblem& problem, Stream stream);
void solve(const ScatterProblem& problem, Stream stream);
void solve(const AlignAdjointProblem& problem, Stream stream);
void solve(const SuppressProblem& problem, Stream stream);

}  // namespace roipool::cuda
