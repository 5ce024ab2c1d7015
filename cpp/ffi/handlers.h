// Turns calls into XLA FFI handlers.
//
// A Call has a `kName`, and a `parse(...)` that checks its arguments and returns a problem. The
// parameters of `parse` are the call's signature: operands, results, and then attributes. The
// attributes are either named in order by `kAttributes`, or are the members of one registered
// struct.
//
// Saved functions hold a call's name and signature, so neither ever changes. A handler may learn to
// accept more. Any other change needs a new call, and the old call moves to cpp/saved.
//
// A Backend has `bind()`, which starts an XLA binding, and `run<Call>(...)`, which parses the
// arguments and hands the problem to a kernel.
#pragma once

#include <exception>
#include <map>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <typeinfo>

#include "ffi/buffers.h"

namespace roipool::ffi {

// Adds one parameter of `parse` to the binding. The parameter's type decides whether it is bound as
// an operand, a result or an attribute.
template <class Call, int kAttribute, class Parameter, class Binding>
auto bind_one(Binding& binding) {
  if constexpr (std::is_same_v<Parameter, Buffer>) {
    return std::move(binding).template Arg<Buffer>();
  } else if constexpr (std::is_same_v<Parameter, Output>) {
    return std::move(binding).template Ret<Buffer>();
  } else if constexpr (std::is_same_v<Parameter, RemainingArgs>) {
    return std::move(binding).RemainingArgs();
  } else if constexpr (std::is_same_v<Parameter, RemainingRets>) {
    return std::move(binding).RemainingRets();
  } else if constexpr (std::is_aggregate_v<Parameter>) {
    return std::move(binding).template Attrs<Parameter>();
  } else {
    return std::move(binding).template Attr<Parameter>(Call::kAttributes[kAttribute]);
  }
}

// Adds every parameter of `parse` to the binding, in order. `kAttribute` counts the named
// attributes that are already bound.
template <class Call, int kAttribute, class Binding, class Problem, class Next, class... Others>
auto bind_all(Binding binding, Problem (* /*parse*/)(Next, Others...)) {
  if constexpr (sizeof...(Others) == 0) {
    return bind_one<Call, kAttribute, Next>(binding);
  } else {
    constexpr bool kIsNamed =
        std::is_arithmetic_v<Next> || std::is_same_v<Next, Span<const double>>;
    Problem (*const others)(Others...) = nullptr;
    return bind_all<Call, kAttribute + kIsNamed>(bind_one<Call, kAttribute, Next>(binding), others);
  }
}

template <class Backend, class Call>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  using xla::ffi::ErrorCode;
  // An exception that reaches XLA ends the process, so exceptions are turned into errors here.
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
  // The handler is never destroyed, as XLA's threads may outlive static destructors.
  static const auto* const handler = bind_all<Call, 0>(Backend::bind(), Call::parse)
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
