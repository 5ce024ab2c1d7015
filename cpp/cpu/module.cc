// The Python module `jax_roipool._cpu`.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpu/calls.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/tuning.h"
#include "cpu/runtime/workers.h"
#include "ffi/evaluation/curves.h"
#include "ffi/python.h"

namespace roipool {
namespace {

void export_workspace_sizes(nanobind::module_& module) {
  module.attr("ASSIGNMENT_ITEM_BYTES") = kAssignmentItemBytes;
  module.attr("CHAIN_WORDS") = kChainWords;
  module.attr("RANK_SLACK") = kRankSlack;
  module.attr("RANK_BYTES") = nanobind::make_tuple(kRankHeaderBytes, kRankPassBytes);
  module.attr("RANK_PASSES") =
      nanobind::make_tuple(kMostRankPassesOfFloat32, kMostRankPassesOfFloat64);
  module.attr("PLAN_BYTES") =
      nanobind::make_tuple(kEntryPlanBytes, kMostParts * kPartBytes, kTileWorkBytes);
  module.attr("LEAST_TILE") = nanobind::make_tuple(kLeastTileHeight, kLeastTileWidth);
  module.attr("PATCH") = nanobind::make_tuple(kPatchBins, kPatchBins, kPatchChannels);
}

}  // namespace
}  // namespace roipool

NB_MODULE(_cpu, module) {
  using namespace roipool::cpu;
  roipool::ffi::export_handlers(module, "registrations", handlers);
  roipool::export_workspace_sizes(module);
  module.attr("JAXLIB_VERSION") = ROIPOOL_JAXLIB_VERSION;
  module.attr("VERSION") = ROIPOOL_VERSION;
  module.attr("CUDA_BUILT") = ROIPOOL_CUDA_BUILT != 0;
  module.def("threads", max_threads);
  module.def("instruction_set", [] { return instruction_sets()[chosen_instruction_set()]; });
  module.def("fill_curves", roipool::ffi::fill_curves<float, solve>);
  module.def("fill_curves", roipool::ffi::fill_curves<double, solve>);

  // The rest is for tests.
  roipool::ffi::export_handlers(module, "living_calls", living_handlers);
  module.def("instruction_sets", instruction_sets);
  module.def("use_instruction_set", use_instruction_set);
  module.def("override", override_tuning);
  module.def("tasks_done_by_workers", tasks_done_by_workers);
}
