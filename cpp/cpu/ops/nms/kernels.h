// The SIMD kernel of NMS, and the boxes that it is given.
#pragma once

#include "common/nms.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

constexpr int kKeptBlockSize = 16;

// Boxes that NMS has kept, a coordinate to an array.
template <class Real>
struct alignas(64) KeptBlock {
  Real x1[kKeptBlockSize], y1[kKeptBlockSize], x2[kKeptBlockSize], y2[kKeptBlockSize];
  Real area[kKeptBlockSize];
  IntegerLike<Real> group[kKeptBlockSize];
};

// Whether any of the kept boxes suppresses the candidate.
template <class Real>
using Suppresses = bool(const KeptBlock<Real>* begin, const KeptBlock<Real>* end,
                        const Candidate<Real>&, OverlapRule<Real>);

ROIPOOL_KERNEL(suppresses_float, Suppresses<float>)
ROIPOOL_KERNEL(suppresses_double, Suppresses<double>)

}  // namespace roipool::cpu
