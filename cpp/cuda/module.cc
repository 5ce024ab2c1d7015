// The Python module `jax_roipool._cuda`. Importing it does not touch the driver.
#include <nanobind/stl/string.h>

#include "cuda/calls.h"
#include "cuda/runtime/probe.h"
#include "ffi/python.h"

namespace roipool::cuda {
namespace {

struct Backend {
  static auto bind() { return xla::ffi::Ffi::Bind().Ctx<xla::ffi::PlatformStream<Stream>>(); }

  template <class Call, class... Arguments>
  static void run(Stream stream, Arguments... arguments) {
    solve(Call::parse(arguments...), stream);
  }
};

}  // namespace
}  // namespace roipool::cuda

NB_MODULE(_cuda, module) {
  roipool::ffi::export_handlers(module, roipool::cuda::handlers<roipool::cuda::Backend>);
  module.def("probe", roipool::cuda::probe);
}
