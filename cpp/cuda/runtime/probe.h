// Whether a card can run this build's kernels.
#pragma once

#include <string>

namespace roipool::cuda {

// Tries to load a kernel on the device. Returns CUDA's name for the error, or "" on success.
std::string probe(int device);

}  // namespace roipool::cuda
