// The custom calls that have CPU kernels.
#pragma once

#include "cpu/solve.h"
#include "ffi/align.h"
#include "ffi/align_slopes.h"
#include "ffi/handlers.h"
#include "ffi/multi_proposal.h"
#include "ffi/multiclass_nms.h"
#include "ffi/nms.h"
#include "ffi/pool.h"
#include "ffi/position_sensitive.h"
#include "ffi/rank.h"
#include "ffi/rotated_align.h"
#include "ffi/rotated_iou.h"
#include "ffi/score_pool.h"
#include "ffi/soft_nms.h"

namespace roipool::cpu {

struct Backend {
  static auto bind() { return xla::ffi::Ffi::Bind(); }

  template <class Call, class... Arguments>
  static void run(Arguments... arguments) {
    solve(Call::parse(arguments...));
  }
};

inline ffi::Handlers handlers() {
  using namespace ffi;
  return handlers_of<Backend, PoolV1, GatherV1, ScatterV1<Gradient::kRounded>, AlignV1,
                     AlignBytesV1, AlignAdjointV1<Gradient::kRounded>, RankV1, SuppressV1,
                     SuppressV2, MulticlassNmsV1, SoftNmsV1, MultiProposalV1, ScorePoolV1,
                     AlignSlopeV1, AlignSlopeAdjointV1, RotatedIouV1, RotatedSuppressV1,
                     SampleV1<Rotated>, RotatedAlignBytesV1, SpreadV1<Rotated>, SampleV1<PsAlign>,
                     SpreadV1<PsAlign>, SampleV1<PsPool>, SpreadV1<PsPool>>();
}

}  // namespace roipool::cpu
