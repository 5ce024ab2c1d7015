#include <thread>

#include "cuda/runtime/probe.h"

namespace roipool::cuda {
namespace {

// Compiled for the same architectures as every other kernel.
__global__ void nothing() {}

}  // namespace

std::string probe(int device) {
  cudaError_t status = cudaSuccess;
  // The current device and the last error belong to a thread, and the caller's must stay.
  std::thread([&] {
    cudaFuncAttributes attributes;
    status = cudaSetDevice(device);
    if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, nothing);
  }).join();
  return status == cudaSuccess ? "" : cudaGetErrorName(status);
}

}  // namespace roipool::cuda
