// The custom calls that have CUDA kernels.
#pragma once

#include "cuda/solve.h"
#include "ffi/align.h"
#include "ffi/align_slopes.h"
#include "ffi/handlers.h"
#include "ffi/multiclass_nms.h"
#include "ffi/nms.h"
#include "ffi/pool.h"
#include "ffi/position_sensitive.h"
#include "ffi/rotated_align.h"
#include "ffi/rotated_iou.h"
#include "ffi/soft_nms.h"

namespace roipool::cuda {

template <class Backend>
ffi::Handlers handlers() {
  using namespace ffi;
  return handlers_of<Backend, PoolV1, PoolV2, GatherV1, ScatterV1<Gradient::kSums>, ScatterV2,
                     AlignV1, AlignV2, AlignBytesV1, AlignAdjointV1<Gradient::kSums>,
                     AlignAdjointV2, SuppressV1, SuppressV2, SuppressClassesV1, SoftNmsV1,
                     AlignSlopeV1, AlignSlopeAdjointV1, RotatedIouV1, RotatedSuppressV1,
                     SampleV1<Rotated>, TiledSpreadV1<Rotated>, SampleV1<PsAlign>,
                     TiledSpreadV1<PsAlign>, SampleV1<PsPool>, TiledSpreadV1<PsPool>>();
}

}  // namespace roipool::cuda
