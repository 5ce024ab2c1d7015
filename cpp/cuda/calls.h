// The custom calls that have CUDA kernels.
#pragma once

#include "cuda/solve.h"
#include "ffi/align.h"
#include "ffi/handlers.h"
#include "ffi/multiclass_nms.h"
#include "ffi/nms.h"
#include "ffi/pool.h"
#include "ffi/soft_nms.h"

namespace roipool::cuda {

template <class Backend>
ffi::Handlers handlers() {
  using namespace ffi;
  return handlers_of<Backend, PoolV1, PoolV2, GatherV1, ScatterV1<Gradient::kSums>, ScatterV2,
                     AlignV1, AlignV2, AlignBytesV1, AlignAdjointV1<Gradient::kSums>,
                     AlignAdjointV2, SuppressV1, SuppressV2, SuppressClassesV1, SoftNmsV1>();
}

}  // namespace roipool::cuda
