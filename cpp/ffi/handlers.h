// Turns calls into XLA FFI handlers.
//
// A Call has a `kName`, a `signature(binding)` and a `parse(...)` that returns a problem. A
// Backend has `bind()`, and `run<Call>(...)`, which hands the problem to a kernel.
#pragma once

#include <exception>
#include <map>
#include <new>
#include <stdexcept>
#include <string>
#include <typeinfo>

#include "xla/ffi/api/ffi.h"

namespace roipool::ffi {

template <class Backend, class Call>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  using xla::ffi::ErrorCode;
  // An exception that reaches XLA ends the process.
  static const auto guarded = [](auto... arguments) -> xla::ffi::Error {
    const auto failure = [](ErrorCode code, const char* cause) {
      return xla::ffi::Error(code, std::string(Call::kName) + ": " + cause);
    };
    try {
      Backend::template run<Call>(arguments...);
      return xla::ffi::Error::Success();
    } catch (const std::invalid_argument& error) {
      return failure(ErrorCode::kInvalidArgument, error.what());
    } catch (const std::bad_alloc& error) {
      const bool is_plain = typeid(error) == typeid(std::bad_alloc);
      return failure(ErrorCode::kResourceExhausted, is_plain ? "out of memory" : error.what());
    } catch (const std::exception& error) {
      return failure(ErrorCode::kInternal, error.what());
    }
  };
  // Never destroyed: XLA's threads may outlive static destructors.
  static const auto* const handler = Call::signature(Backend::bind())
                                         .To(guarded, {xla::ffi::Traits::kCmdBufferCompatible})
                                         .release();
  return handler->Call(frame);
}

using Handlers = std::map<std::string, XLA_FFI_Handler*>;

template <class Backend, class... Calls>
Handlers handlers_of() {
  return {{Calls::kName, &handle<Backend, Calls>}...};
}

}  // namespace roipool::ffi
