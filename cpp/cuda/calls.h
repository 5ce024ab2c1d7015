// The custom calls that have CUDA kernels.
#pragma once

#include "cuda/operators.h"
#include "ffi/align_calls.h"
#include "ffi/handlers.h"
#include "ffi/nms_calls.h"
#include "ffi/pool_calls.h"

namespace roipool::cuda {

template <class Backend>
void export_calls(nanobind::module_& module) {
  ffi::export_handlers<Backend, ffi::PoolCall, ffi::GatherCall, ffi::ScatterCall<Backend>,
                       ffi::AlignCall, ffi::AlignAdjointCall<Backend>, ffi::SuppressCall>(module);
}

}  // namespace roipool::cuda
