// The custom calls that have CUDA kernels.
#pragma once

#include "cuda/solve.h"
#include "ffi/boxes/rotated_iou.h"
#include "ffi/handlers.h"
#include "ffi/pool/pool.h"
#include "ffi/sampling/align.h"
#include "ffi/sampling/align_slopes.h"
#include "ffi/sampling/points.h"
#include "ffi/sampling/position_sensitive.h"
#include "ffi/sampling/rotated_align.h"
#include "ffi/selection/multiclass_nms.h"
#include "ffi/selection/nms.h"
#include "ffi/selection/rank.h"
#include "ffi/selection/soft_nms.h"
#include "ffi/targets/one_to_one.h"

namespace roipool::cuda {

// The backward passes, which have a version for each kind of room.
template <class Backend, ffi::Room Kind>
ffi::Handlers tiled_handlers() {
  using namespace ffi;
  return handlers_of<Backend, TiledPoolAdjoint<Kind>, TiledAlignAdjoint<Kind>,
                     TiledSampleAdjoint<Rotated, Kind>, TiledSampleAdjoint<PsAlign, Kind>,
                     TiledSampleAdjoint<PsPool, Kind>>();
}

template <class Backend>
ffi::Handlers handlers() {
  using namespace ffi;
  Handlers all =
      handlers_of<Backend, PoolV1, PoolV2, GatherV1, PoolAdjointV1<Gradient::kSums>, AlignV1,
                  AlignV2, AlignBytesV1, AlignAdjointV1<Gradient::kSums>, AlignSlopeV1,
                  AlignSlopeAdjointV1, AlignSlopeAdjointV2, SampleV1<Rotated>, RotatedAlignBytesV1,
                  SampleV1<PsAlign>, SampleV1<PsPool>, RotatedIouV1, RankV2, SuppressV1, SuppressV2,
                  WithEnds<SuppressV2>, RotatedSuppressV1, WithEnds<RotatedSuppressV1>,
                  SuppressClassesV1<false>, SuppressClassesV1<true>, SoftNmsV1, OneToOneV1,
                  PointsV1, PointsTangentV1, PointsSlopeAdjointV1, FixedPointsAdjointV1,
                  NarrowPoolV1, TiledNarrowPoolAdjoint>();
  all.merge(tiled_handlers<Backend, Room::kGradients>());
  all.merge(tiled_handlers<Backend, Room::kAnySize>());
  return all;
}

}  // namespace roipool::cuda
