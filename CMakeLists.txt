cmake_minimum_required(VERSION 3.24)
project(jax_roipool LANGUAGES CXX)

set(JAX_ROIPOOL_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
option(JAX_ROIPOOL_CUDA_ON_HOST "For tests: also compile the CUDA kernels for the CPU" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
include(cpp/settings.cmake)
if(JAX_ROIPOOL_SANITIZE)
  set(keep_symbols NOSTRIP)
endif()

function(add_python_module name source)
  nanobind_add_module(${name}
    STABLE_ABI FREE_THREADED NOMINSIZE NB_SUPPRESS_WARNINGS ${keep_symbols} ${source} ${ARGN})
  target_link_libraries(${name} PRIVATE settings xla_ffi)
  # A module only parses the calls, and its templates take long to optimise further.
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -O1)
  install(TARGETS ${name} LIBRARY DESTINATION jax_roipool)
endfunction()

include(cpp/cuda/detect.cmake)
file(GLOB_RECURSE cuda_kernels CONFIGURE_DEPENDS cpp/*.cu)
list(FILTER cuda_kernels EXCLUDE REGEX "/probe.cu$")

add_subdirectory(cpp/cpu)
add_python_module(_cpu cpp/cpu/module.cc)
target_link_libraries(_cpu PRIVATE cpu_kernels)
target_compile_definitions(_cpu PRIVATE
  ROIPOOL_VERSION="${SKBUILD_PROJECT_VERSION_FULL}" ROIPOOL_CUDA_BUILT=${cuda_built})

if(cuda_built)
  add_subdirectory(cpp/cuda)
endif()
if(JAX_ROIPOOL_CUDA_ON_HOST)
  add_subdirectory(tests/support/cuda_on_host)
endif()
