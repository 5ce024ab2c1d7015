// The Python module `jax_roipool._cuda`. Importing it does not touch the driver.
#include <nanobind/stl/string.h>

#include "cuda/calls.h"
#include "cuda/runtime/probe.h"
#include "ffi/python.h"

namespace roipool::cuda {
namespace {

template <xla::ffi::ExecutionStage kStage>
struct Backend {
  static auto bind() {
    return xla::ffi::Ffi::Bind<kStage>().template Ctx<xla::ffi::PlatformStream<CUstream_st*>>();
  }

  template <class Call, class... Arguments>
  static void run(CUstream_st* stream, Arguments... arguments) {
    solve(Call::parse(arguments...), {stream, kStage == xla::ffi::ExecutionStage::kInitialize});
  }
};

using Loading = Backend<xla::ffi::ExecutionStage::kInitialize>;
using Running = Backend<xla::ffi::ExecutionStage::kExecute>;

}  // namespace
}  // namespace roipool::cuda

NB_MODULE(_cuda, module) {
  using namespace roipool::cuda;
  roipool::ffi::export_handlers(module, "registrations", handlers<Running>);
  roipool::ffi::export_handlers(module, "loaders", handlers<Loading>);
  roipool::ffi::export_handlers(module, "living_calls", living_handlers<Running>);
  module.def("probe", probe);
}
