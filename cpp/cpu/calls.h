// The custom calls that have CPU kernels.
#pragma once

#include "cpu/solve.h"
#include "ffi/boxes/rotated_iou.h"
#include "ffi/handlers.h"
#include "ffi/pool/pool.h"
#include "ffi/pool/score_pool.h"
#include "ffi/proposals/multi_proposal.h"
#include "ffi/sampling/align.h"
#include "ffi/sampling/align_slopes.h"
#include "ffi/sampling/paste.h"
#include "ffi/sampling/points.h"
#include "ffi/sampling/position_sensitive.h"
#include "ffi/sampling/rotated_align.h"
#include "ffi/selection/multiclass_nms.h"
#include "ffi/selection/nms.h"
#include "ffi/selection/rank.h"
#include "ffi/selection/soft_nms.h"
#include "ffi/targets/best_truths.h"
#include "ffi/targets/one_to_one.h"
#include "ffi/targets/task_aligned.h"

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
  return handlers_of<Backend, PoolV1, GatherV1, PoolAdjointV1<Gradient::kRounded>, AlignV1,
                     AlignBytesV1, AlignAdjointV1<Gradient::kRounded>, RankV1, SuppressV1,
                     SuppressV2, MulticlassNmsV1<false>, MulticlassNmsV1<true>, BestTruthsV1,
                     OneToOneV1, TaskAlignedV1, SoftNmsV1, MultiProposalV1, ScorePoolV1,
                     AlignSlopeV1, AlignSlopeAdjointV1, RotatedIouV1, RotatedSuppressV1,
                     SampleV1<Rotated>, RotatedAlignBytesV1, SampleAdjointV1<Rotated>,
                     SampleV1<PsAlign>, SampleAdjointV1<PsAlign>, SampleV1<PsPool>,
                     SampleAdjointV1<PsPool>, PointsV1, PointsTangentV1, PointsSlopeAdjointV1,
                     PointsAdjointV1, PasteV1, NarrowPoolV1, NarrowPoolAdjointV1>();
}

}  // namespace roipool::cpu
