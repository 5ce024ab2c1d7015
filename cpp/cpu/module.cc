// The Python module `jax_roipool._cpu`.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "cpu/operators.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/tuning.h"
#include "cpu/runtime/workers.h"
#include "ffi/align.h"
#include "ffi/handlers.h"
#include "ffi/multi_proposal.h"
#include "ffi/nms.h"
#include "ffi/pool.h"
#include "ffi/score_pool.h"

namespace roipool::cpu {
namespace {

struct Backend {
  static auto bind() { return xla::ffi::Ffi::Bind(); }

  template <class Call, class... Arguments>
  static void run(Arguments... arguments) {
    solve(Call::parse(arguments...));
  }
};

void define(nanobind::module_& module) {
  using namespace ffi;
  export_handlers<Backend, PoolV1, GatherV1, ScatterV1<Gradient::kRounded>, AlignV1,
                  AlignAdjointV1<Gradient::kRounded>, RankV1, SuppressV1, MultiProposalV1,
                  ScorePoolV1>(module);
  module.attr("VERSION") = ROIPOOL_VERSION;
  module.attr("CUDA_BUILT") = ROIPOOL_CUDA_BUILT != 0;
  module.def("threads", max_threads);
  module.def("instruction_set", [] { return kernels().name; });

  // The rest is for tests.
  module.def("instruction_sets", [] {
    nanobind::list names;
    for (const Kernels* set : supported_kernels()) names.append(set->name);
    return names;
  });
  module.def("use_instruction_set", use_instruction_set);
  module.def("override", [](int threads, int access, int64_t tile_bytes) {
    overrides().threads = threads;
    overrides().access = access;
    overrides().tile_bytes = tile_bytes;
  });
}

}  // namespace
}  // namespace roipool::cpu

NB_MODULE(_cpu, module) { roipool::cpu::define(module); }
