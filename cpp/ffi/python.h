// Hands a backend's handlers to Python.
#pragma once

#include <nanobind/nanobind.h>

#include "ffi/handlers.h"

namespace roipool::ffi {

// Defines a function in the module, which returns a dict of the handlers by their calls' names.
inline void export_handlers(nanobind::module_& module, const char* function,
                            Handlers (*handlers)()) {
  module.def(function, [handlers] {
    nanobind::dict capsules;
    for (const auto& [name, handler] : handlers()) {
      capsules[name.c_str()] = nanobind::capsule(reinterpret_cast<void*>(handler));
    }
    return capsules;
  });
}

}  // namespace roipool::ffi
