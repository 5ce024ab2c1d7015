#include <thread>

#include "cuda/runtime/probe.h"

namespace roipool::cuda {
namespace {

// This kernel is compiled for the same architectures as every other, so it can stand for them all.
__global__ void nothing() {}

}  // namespace

std::string probe(int device) {
  cudaError_t status = cudaSuccess;
  // CUDA keeps a current device and a last error for each thread. A new thread leaves the caller's
  // device and error unchanged.
  std::thread([&] {
    cudaFuncAttributes attributes;
    status = cudaSetDevice(device);
    if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, nothing);
  }).join();
  return status == cudaSuccess ? "" : cudaGetErrorName(status);
}

}  // namespace roipool::cuda
