// Adds up the shares that several blocks or bins have in the gradient of a box.
#pragma once

#include "cuda/runtime/warp.cuh"

namespace roipool::cuda {

// A block takes one box, and each of its warps one of the box's numbers.
template <class Real>
__global__ void sum_of_shares(const Real* shares, int64_t parts, int numbers, Real* gradient) {
  const unsigned number = threadIdx.x / 32;
  Real sum = 0;
  for (int64_t i = threadIdx.x % 32; i < parts; i += 32) {
    sum += shares[numbers * (blockIdx.x * parts + i) + number];
  }
  sum = sum_of_warp(sum);
  if (threadIdx.x % 32 == 0) gradient[int64_t{numbers} * blockIdx.x + number] = sum;
}

// From `shares`, [boxes, parts, numbers], to `gradient`, [boxes, numbers].
template <class Real>
void add_up_shares(const Real* shares, int64_t boxes, int64_t parts, int numbers, Real* gradient,
                   Stream stream) {
  launch<sum_of_shares<Real>>({boxes}, numbers * 32, stream, shares, parts, numbers, gradient);
}

}  // namespace roipool::cuda
