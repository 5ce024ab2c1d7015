// Turns calls into XLA FFI handlers and exposes them to Python.
//
// A Call has a `kName`, a `signature(binding)` and a `parse(...)` that returns a problem. A
// Backend has `bind()`, and `run<Call>(...)`, which hands the problem to a kernel.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <new>

#include "xla/ffi/api/ffi.h"

namespace roipool::ffi {

template <class Backend, class Call>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  using xla::ffi::Error;
  // An exception that reaches XLA ends the process.
  static const auto guarded = [](auto... arguments) -> Error {
    try {
      Backend::template run<Call>(arguments...);
      return Error::Success();
    } catch (const std::bad_alloc&) {
      return {xla::ffi::ErrorCode::kResourceExhausted,
              std::string(Call::kName) + ": out of memory"};
    } catch (const std::exception& error) {
      return Error::Internal(std::string(Call::kName) + ": " + error.what());
    }
  };
  // Never destroyed: XLA's threads may outlive static destructors.
  static const auto* const handler = Call::signature(Backend::bind())
                                         .To(guarded, {xla::ffi::Traits::kCmdBufferCompatible})
                                         .release();
  return handler->Call(frame);
}

inline nanobind::capsule capsule_of(XLA_FFI_Handler* handler) {
  return {reinterpret_cast<void*>(handler)};
}

template <class Backend, class... Calls>
void export_handlers(nanobind::module_& module) {
  module.def("registrations", [] {
    nanobind::dict handlers;
    ((handlers[Calls::kName] = capsule_of(&handle<Backend, Calls>)), ...);
    return handlers;
  });
  module.attr("JAXLIB_VERSION") = ROIPOOL_JAXLIB_VERSION;
}

}  // namespace roipool::ffi
