// The CUDA kernels as CPU handlers, for `pytest --cuda-on-host`.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <atomic>
#include <tuple>

#include "blocks.h"
#include "cpu/runtime/team.h"
#include "cuda/calls.h"
#include "ffi/python.h"
#include "shifted_buffers.h"

namespace roipool::cuda {
namespace {

// Fills the arguments that are results with garbage, so that a place that no kernel writes shows.
template <class Argument>
void spoil(Argument argument) {
  if constexpr (std::is_same_v<Argument, ffi::Output>) {
    std::fill_n(static_cast<unsigned char*>(argument->untyped_data()), argument->size_bytes(),
                on_host::kGarbage);
  } else if constexpr (std::is_same_v<Argument, ffi::RemainingRets>) {
    for (size_t i = 0; i < argument.size(); ++i) {
      spoil(ffi::Output(ffi::at(argument, i)));
    }
  }
}

// Which of each call's buffers is moved to an address that is not aligned, or -1.
std::atomic<int> shifted_buffer{-1};

struct Backend {
  static auto bind() { return xla::ffi::Ffi::Bind(); }

  template <class Call, class... Arguments>
  static void run(Arguments... arguments) {
    on_host::ShiftedBuffers shifted(shifted_buffer);
    std::apply(run_in_place<Call, Arguments...>, std::tuple<Arguments...>{shifted(arguments)...});
    shifted.finish();
  }

  template <class Call, class... Arguments>
  static void run_in_place(Arguments... arguments) {
    const cpu::KeepSubnormals as_a_gpu_does;
    // The CPU has no `initialize` stage, so each call rehearses here, with no kernel loaded.
    on_host::loaded().clear();
    solve(Call::parse(arguments...), Stream{nullptr, true});
    (spoil(arguments), ...);
    solve(Call::parse(arguments...), Stream{});
  }
};

}  // namespace
}  // namespace roipool::cuda

NB_MODULE(_cuda_on_host, module) {
  using namespace roipool::cuda;
  roipool::ffi::export_handlers(module, "registrations", handlers<Backend>);
  roipool::ffi::export_handlers(module, "living_calls", living_handlers<Backend>);
  module.def("set_schedule", on_host::set_schedule);
  module.def("shift_buffer", [](int index) { shifted_buffer = index; });
  module.def("kernels", on_host::kernels);
}
