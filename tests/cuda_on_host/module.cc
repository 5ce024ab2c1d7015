// The CUDA kernels as CPU handlers, for `pytest --cuda-on-host`.
#include "blocks.h"
#include "cpu/runtime/team.h"
#include "cuda/calls.h"
#include "ffi/python.h"

namespace roipool::cuda {
namespace {

struct Backend {
  static auto bind() { return xla::ffi::Ffi::Bind(); }

  template <class Call, class... Arguments>
  static void run(Arguments... arguments) {
    const cpu::KeepSubnormals as_a_gpu_does;
    solve(Call::parse(arguments...), Stream{});
  }
};

}  // namespace
}  // namespace roipool::cuda

NB_MODULE(_cuda_on_host, module) {
  roipool::ffi::export_handlers(module, roipool::cuda::handlers<roipool::cuda::Backend>);
  module.def("set_schedule", on_host::set_schedule);
}
