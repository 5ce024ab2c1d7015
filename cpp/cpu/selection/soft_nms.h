// The SIMD kernel of soft-NMS, and the boxes that it is given.
#pragma once

#include "common/selection/soft_nms.h"
#include "cpu/selection/nms.h"

namespace roipool::cpu {

template <class Real>
struct ScoredBlock {
  BoxBlock<OverlapRule<Real>> boxes;
  Real scores[kBlockSize];  // NaN once a box is taken, and in lanes that are not in use
  IntegerLike<Real> groups[kBlockSize], indices[kBlockSize];
};

// The summaries of `kBlockSize` blocks, one in each lane: the hull of a block's boxes, and the
// block's best score.
template <class Real>
struct BlockSummaries {
  BoxBlock<OverlapRule<Real>> hulls;
  Real best[kBlockSize];
};

template <class Real>
struct ScoredBoxes {
  ScoredBlock<Real>* blocks;
  BlockSummaries<Real>* summaries;
  int32_t block_count;

  ROIPOOL_INLINE Real& best_of(int32_t block) const {
    return summaries[block / kBlockSize].best[block % kBlockSize];
  }
};

// Lowers the scores of the boxes that the winner overlaps, and returns the best box that is left,
// or `nobody` if no score is above `nobody.score`.
ROIPOOL_KERNEL_TEMPLATE(Real, Leader<Real>, rescore,
                        (const ScoredBoxes<Real>&, const Candidate<OverlapRule<Real>>& winner,
                         Decay<Real>, Leader<Real> nobody))

}  // namespace roipool::cpu
