// Deformable convolution of float32 with one group of weights: the problem that the CPU is given.
#pragma once

#include "common/points/points.h"
#include "common/sharing.h"

namespace roipool {

// Along one axis, the taps of the result `i` lie at `start + i * stride + tap * dilation`.
struct ConvolutionAxis {
  int64_t length, results, taps;
  int64_t start, stride, dilation;

  ROIPOOL_INLINE float place(int64_t result, int64_t tap) const {
    return static_cast<float>(start + result * stride + tap * dilation);
  }
};

// A "pixel" is one position of the result.
struct ConvolutionProblem {
  int64_t batch, channels, offset_groups, outputs;
  ConvolutionAxis y, x;
  const float* features;  // [batch, y.length, x.length, channels]
  const float* offsets;   // [batch, pixels, offset_groups, taps, (dy, dx)]
  const float* mask;      // [batch, pixels, offset_groups, taps]
  const float* weights;   // [entries, taps, channels, outputs]
  Sharing weight_sharing;
  float* result;  // [batch, pixels, outputs]

  ROIPOOL_INLINE int64_t pixels() const { return y.results * x.results; }
  ROIPOOL_INLINE int64_t taps() const { return y.taps * x.taps; }
  // How many products are added up for each number of the result.
  ROIPOOL_INLINE int64_t depth() const { return taps() * channels; }
};

}  // namespace roipool
