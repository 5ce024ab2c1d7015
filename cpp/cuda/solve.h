// `solve` is the way into every CUDA kernel. It only enqueues work on the stream.
#pragma once

#include "common/element.h"

struct CUstream_st;

namespace roipool::cuda {

// CUDA loads a kernel at its first launch, and may wait for the whole card to do so. That wait can
// hang if a collective has begun on another card. So before a program runs, XLA has each call
// rehearse with `only_loads` set: the call goes through its launches, loads their kernels, and
// enqueues nothing.
struct Stream {
  CUstream_st* handle = nullptr;
  bool only_loads = false;
};

// Each kernel's file specialises this for its problem.
template <class Problem>
void solve(const Problem& problem, Stream stream);

}  // namespace roipool::cuda
