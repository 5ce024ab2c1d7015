// The SIMD kernel of score pooling.
#pragma once

#include "common/pool/score_pool.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

// totals[j] = the sum of array[first + i] over i < count with i % period == j.
ROIPOOL_KERNEL(fold, void(Element, const void* array, int64_t first, int64_t count, int64_t period,
                          void* totals))

}  // namespace roipool::cpu
