// The SIMD kernels of deformable convolution.
#pragma once

#include "common/points/convolution.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/memory.h"

namespace roipool::cpu {

// The product takes this many pixels at a time.
constexpr int kProductRows = 6;

// Some consecutive pixels of one batch entry.
struct Panel {
  int64_t entry, first_pixel, pixels;
};

// Copies rows [begin, end) of weights [depth, outputs] into the order in which the product reads
// them, with the outputs padded to whole vectors.
ROIPOOL_KERNEL(pack_weights, void(const ConvolutionProblem&, const float* weights, int64_t begin,
                                  int64_t end, float* packed))
ROIPOOL_KERNEL(convolve_panel, void(const ConvolutionProblem&, const float* packed, const Panel&,
                                    bool bypass_cache, Workspace&))

}  // namespace roipool::cpu
