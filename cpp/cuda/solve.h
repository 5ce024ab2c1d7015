// The way into every CUDA kernel. It only enqueues work on the stream.
#pragma once

#include "common/element.h"

struct CUstream_st;

namespace roipool::cuda {

using Stream = CUstream_st*;

// Each kernel's file specialises this for its problem.
template <class Problem>
void solve(const Problem& problem, Stream stream);

}  // namespace roipool::cuda
