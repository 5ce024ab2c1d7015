// The Python module `jax_roipool._cpu`.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpu/calls.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/tuning.h"
#include "cpu/runtime/workers.h"
#include "ffi/python.h"

NB_MODULE(_cpu, module) {
  using namespace roipool::cpu;
  roipool::ffi::export_handlers(module, handlers);
  module.attr("VERSION") = ROIPOOL_VERSION;
  module.attr("CUDA_BUILT") = ROIPOOL_CUDA_BUILT != 0;
  module.def("threads", max_threads);
  module.def("instruction_set", [] { return instruction_sets()[chosen_instruction_set()]; });

  // The rest is for tests.
  module.def("instruction_sets", instruction_sets);
  module.def("use_instruction_set", use_instruction_set);
  module.def("override", override_tuning);
  module.def("tasks_done_by_workers", tasks_done_by_workers);
}
