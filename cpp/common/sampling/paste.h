// Pasting masks with a threshold: the problem that the kernel is given.
#pragma once

#include "common/sampling/taps.h"

namespace roipool {

// Pixel (y, x) reads its mask bilinearly at (down[y], across[x]), with zeros around the mask. It is
// true if some cell has weight there, and what it reads is at least the threshold.
struct PasteProblem {
  Element element;
  int64_t count;
  int32_t mask_height, mask_width, height, width;
  const void* masks;       // [count, mask_height, mask_width]
  const void* down;        // [count, height]
  const void* across;      // [count, width]
  const void* thresholds;  // [count]
  std::uint8_t* pasted;    // [count, height, width]
};

}  // namespace roipool
