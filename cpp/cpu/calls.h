// The custom calls that have CPU kernels.
#pragma once

#include "cpu/runtime/workers.h"
#include "cpu/solve.h"
#include "ffi/boxes/rotated_iou.h"
#include "ffi/evaluation/average_precision.h"
#include "ffi/evaluation/judge.h"
#include "ffi/evaluation/mask_counts.h"
#include "ffi/evaluation/match_detections.h"
#include "ffi/handlers.h"
#include "ffi/points/convolution.h"
#include "ffi/points/points.h"
#include "ffi/pool/pool.h"
#include "ffi/pool/score_pool.h"
#include "ffi/proposals/multi_proposal.h"
#include "ffi/sampling/align.h"
#include "ffi/sampling/align_slopes.h"
#include "ffi/sampling/paste.h"
#include "ffi/selection/merge.h"
#include "ffi/selection/multiclass_nms.h"
#include "ffi/selection/nms.h"
#include "ffi/selection/rank.h"
#include "ffi/selection/soft_nms.h"
#include "ffi/targets/best_truths.h"
#include "ffi/targets/one_to_one.h"
#include "ffi/targets/task_aligned.h"
#include "saved/aliases.h"

namespace roipool::cpu {

struct Backend {
  static auto bind() { return xla::ffi::Ffi::Bind().Ctx<xla::ffi::ThreadPool>(); }

  template <class Call, class... Arguments>
  static void run(xla::ffi::ThreadPool pool, Arguments... arguments) {
    note_xla_threads(pool.num_threads());
    solve(Call::parse(arguments...));
  }
};

inline ffi::Handlers living_handlers() {
  using namespace ffi;
  return handlers_of<Backend, RotatedIou,
                     // pool
                     Pool, Gather, PoolAdjoint, ScorePool,
                     // sampling
                     Sample<UprightCalls>, Sample<RotatedCalls>, Sample<PsAlignCalls>,
                     Sample<PsPoolCalls>, SampleAdjoint<UprightCalls>, SampleAdjoint<RotatedCalls>,
                     SampleAdjoint<PsAlignCalls>, SampleAdjoint<PsPoolCalls>, AlignSlope,
                     AlignSlopeAdjoint, BoxSlope<RotatedSlopeCalls>, BoxSlope<PsAlignSlopeCalls>,
                     BoxSlopeAdjoint<RotatedSlopeCalls>, BoxSlopeAdjoint<PsAlignSlopeCalls>, Paste,
                     // points
                     Points, PointsTangent, PointsSlopeAdjoint, PointsAdjoint, Convolution,
                     // selection
                     Rank, Suppress, RotatedSuppress, MulticlassNms<false>, MulticlassNms<true>,
                     SoftNms, Merge, MergeTiles,
                     // evaluation
                     MaskCounts, MatchDetections, AveragePrecision, JudgeBoxes, JudgeOverlaps,
                     // targets and proposals
                     BestTruths, OneToOne, TaskAligned, MultiProposal>();
}

inline ffi::Handlers handlers() {
  ffi::Handlers all = living_handlers();
  all.merge(saved::on_the_cpu<Backend>());
  return all;
}

}  // namespace roipool::cpu
