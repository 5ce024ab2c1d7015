// Every name that only saved functions hold, with the handler that serves it.
#pragma once

#include "ffi/handlers.h"
#include "ffi/sampling/align_slopes.h"
#include "saved/adapters.h"

namespace roipool::saved {

template <class Backend>
Handlers on_both_platforms() {
  return {{SuppressV1::kName, handle<Backend, SuppressV1>},
          {"jax_roipool_pool_narrow_v1", handle<Backend, Pool>},
          {"jax_roipool_align_bytes_v1", handle<Backend, Sample<UprightCalls>>},
          {"jax_roipool_rotated_align_bytes_v1", handle<Backend, Sample<RotatedCalls>>}};
}

template <class Backend>
Handlers on_the_cpu() {
  Handlers all = on_both_platforms<Backend>();
  all["jax_roipool_scatter_narrow_v1"] = handle<Backend, PoolAdjoint>;
  return all;
}

template <class Backend>
Handlers on_cuda() {
  // The last three calls are living calls on the CPU. On CUDA, only saved functions name them.
  Handlers all = handlers_of<Backend, PoolV2, AlignV2, AtomicPoolAdjoint, AtomicAlignAdjoint,
                             Suppress, RotatedSuppress, AlignSlopeAdjoint>();
  all.merge(on_both_platforms<Backend>());
  all["jax_roipool_scatter_v2"] = handle<Backend, TiledPoolAdjoint>;
  all["jax_roipool_scatter_narrow_v2"] = handle<Backend, TiledPoolAdjoint>;
  all["jax_roipool_align_adjoint_v2"] = handle<Backend, TiledSampleAdjoint<UprightCalls>>;
  all["jax_roipool_rotated_align_adjoint_v1"] = handle<Backend, TiledSampleAdjoint<RotatedCalls>>;
  all["jax_roipool_ps_align_adjoint_v1"] = handle<Backend, TiledSampleAdjoint<PsAlignCalls>>;
  all["jax_roipool_ps_pool_adjoint_v1"] = handle<Backend, TiledSampleAdjoint<PsPoolCalls>>;
  return all;
}

}  // namespace roipool::saved
