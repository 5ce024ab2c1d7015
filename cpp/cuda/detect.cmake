# Decides whether to build the CUDA module, and for which GPUs. Sets `cuda_built`.
string(TOUPPER "${JAX_ROIPOOL_CUDA}" cuda_choice)
if(NOT cuda_choice MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "JAX_ROIPOOL_CUDA must be AUTO, ON or OFF, but is '${JAX_ROIPOOL_CUDA}'.")
endif()

set(cuda_built 0)
if(cuda_choice STREQUAL "OFF")
  return()
endif()

# This also fails for an nvcc that refuses the host compiler.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT CUDAToolkit_FOUND)
  if(cuda_choice STREQUAL "ON")
    message(FATAL_ERROR "JAX_ROIPOOL_CUDA=ON needs a working nvcc 12 or newer, on the PATH or in CUDACXX.")
  endif()
  message(STATUS "No working nvcc 12 or newer: building jax_roipool without CUDA kernels.")
  return()
endif()

# Machine code runs on later GPUs of its own major version, and the PTX on all later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
enable_language(CUDA)
set(cuda_built 1)
