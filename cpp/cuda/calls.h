// The custom calls that have CUDA kernels.
#pragma once

#include "cuda/operators.h"
#include "ffi/align.h"
#include "ffi/handlers.h"
#include "ffi/nms.h"
#include "ffi/pool.h"

namespace roipool::cuda {

template <class Backend>
void export_calls(nanobind::module_& module) {
  using namespace ffi;
  export_handlers<Backend, PoolV1, PoolV2, GatherV1, ScatterV1<Gradient::kSums>, ScatterV2, AlignV1,
                  AlignV2, AlignAdjointV1<Gradient::kSums>, AlignAdjointV2, SuppressV1, SuppressV2>(
      module);
}

}  // namespace roipool::cuda
