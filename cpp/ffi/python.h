// Hands a backend's handlers to Python.
#pragma once

#include <nanobind/nanobind.h>

#include "ffi/handlers.h"

namespace roipool::ffi {

inline void export_handlers(nanobind::module_& module, Handlers (*handlers)()) {
  module.def("registrations", [handlers] {
    nanobind::dict capsules;
    for (const auto& [name, handler] : handlers()) {
      capsules[name.c_str()] = nanobind::capsule(reinterpret_cast<void*>(handler));
    }
    return capsules;
  });
  module.attr("JAXLIB_VERSION") = ROIPOOL_JAXLIB_VERSION;
}

}  // namespace roipool::ffi
