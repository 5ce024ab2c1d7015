// The custom calls that have CUDA kernels.
#pragma once

#include "cuda/solve.h"
#include "ffi/boxes/rotated_iou.h"
#include "ffi/handlers.h"
#include "ffi/points/points.h"
#include "ffi/pool/pool.h"
#include "ffi/sampling/align.h"
#include "ffi/sampling/align_slopes.h"
#include "ffi/selection/multiclass_nms.h"
#include "ffi/selection/nms.h"
#include "ffi/selection/rank.h"
#include "ffi/selection/soft_nms.h"
#include "ffi/targets/one_to_one.h"
#include "saved/aliases.h"

namespace roipool::cuda {

template <class Backend>
ffi::Handlers living_handlers() {
  using namespace ffi;
  return handlers_of<Backend, RotatedIou,
                     // pool
                     Pool, Gather, TiledPoolAdjoint,
                     // sampling
                     Sample<UprightCalls>, Sample<RotatedCalls>, Sample<PsAlignCalls>,
                     Sample<PsPoolCalls>, TiledSampleAdjoint<UprightCalls>,
                     TiledSampleAdjoint<RotatedCalls>, TiledSampleAdjoint<PsAlignCalls>,
                     TiledSampleAdjoint<PsPoolCalls>, AlignSlope, SharedAlignSlopeAdjoint,
                     BoxSlope<RotatedSlopeCalls>, BoxSlope<PsAlignSlopeCalls>,
                     BoxSlopeAdjoint<RotatedSlopeCalls>, BoxSlopeAdjoint<PsAlignSlopeCalls>,
                     // points
                     Points, PointsTangent, PointsSlopeAdjoint, FixedPointsAdjoint,
                     // selection
                     RankTable, SuppressToEnds, RotatedSuppressToEnds, SuppressClasses<false>,
                     SuppressClasses<true>, SoftNms,
                     // targets
                     OneToOne>();
}

template <class Backend>
ffi::Handlers handlers() {
  ffi::Handlers all = living_handlers<Backend>();
  all.merge(saved::on_cuda<Backend>());
  return all;
}

}  // namespace roipool::cuda
