// Whether a card can run this build's kernels.
#pragma once

#include <string>

namespace roipool::cuda {

// CUDA's name for the error that loading a kernel on this device gives, or an empty string.
std::string probe(int device);

}  // namespace roipool::cuda
