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
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)  # the build folder is kept, and nvcc may have come since
endif()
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

if(DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/architectures.py" ${cuda_choice}
      "${CMAKE_CUDA_COMPILER}"
    OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
endif()
message(STATUS "Building jax_roipool's CUDA kernels for: ${CMAKE_CUDA_ARCHITECTURES}")
enable_language(CUDA)
set(cuda_built 1)
