# Decides whether to build the CUDA module, and for which GPUs. Sets `cuda_built`.
string(TOUPPER "${JAX_ROIPOOL_CUDA}" cuda_choice)
if(NOT cuda_choice MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "JAX_ROIPOOL_CUDA must be AUTO, ON or OFF, but is '${JAX_ROIPOOL_CUDA}'.")
endif()

set(cuda_built 0)
if(cuda_choice STREQUAL "OFF")
  return()
endif()

# The build folder is kept, so the compiler and the architectures are chosen anew each time. Only
# what was given with -D may come from the cache. The entry that CMake itself makes from CUDAARCHS has
# a help text of its own.
set(named_compiler "$ENV{CUDACXX}")
if(CMAKE_CUDA_COMPILER)
  set(named_compiler "${CMAKE_CUDA_COMPILER}")
endif()
set(named_architectures "$ENV{CUDAARCHS}")
get_property(architectures_help CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY HELPSTRING)
if(named_architectures STREQUAL "" AND NOT architectures_help STREQUAL "CUDA architectures")
  set(named_architectures "${CMAKE_CUDA_ARCHITECTURES}")
endif()

execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/toolchain.py"
    ${cuda_choice} "${named_compiler}" "${named_architectures}"
  OUTPUT_VARIABLE toolchain ERROR_VARIABLE refusal RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  string(REPLACE "\n" "\n " refusal " ${refusal}")  # CMake leaves indented lines as they are
  message(FATAL_ERROR "${refusal}")
elseif(NOT toolchain MATCHES "([^\n]+)\n([^\n]+)")
  message(STATUS "No card, and no working nvcc 12 or newer: building without CUDA kernels.")
  return()
endif()
set(CMAKE_CUDA_COMPILER "${CMAKE_MATCH_1}")
set(CMAKE_CUDA_ARCHITECTURES "${CMAKE_MATCH_2}")
message(STATUS "Building jax_roipool's CUDA kernels with: ${CMAKE_CUDA_COMPILER}")
message(STATUS "Building jax_roipool's CUDA kernels for: ${CMAKE_CUDA_ARCHITECTURES}")

# CMake would go on with the compiler that it examined in an earlier build.
if(NOT CMAKE_CUDA_COMPILER STREQUAL examined_cuda_compiler)
  file(REMOVE "${CMAKE_PLATFORM_INFO_DIR}/CMakeCUDACompiler.cmake")
  set(examined_cuda_compiler "${CMAKE_CUDA_COMPILER}" CACHE INTERNAL "")
endif()

# Some of PyPI's compilers look for their libraries in lib64, but have them in lib. The folder goes in
# a variable and not in a flag, as CMake 3.25 cannot pass on a flag that is quoted or has a space.
cmake_path(SET cuda_libraries NORMALIZE "${CMAKE_CUDA_COMPILER}/../../lib")
string(JOIN ":" library_path "${cuda_libraries}" $ENV{LIBRARY_PATH})
set(ENV{LIBRARY_PATH} "${library_path}")
enable_language(CUDA)
# The compiler's own runtime, and not that of another toolkit. FindCUDAToolkit would also want a
# libcudart.so, which the fetched one lacks.
find_library(cuda_runtime cudart_static REQUIRED NO_CACHE NO_DEFAULT_PATH
  PATHS "${cuda_libraries}" ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
set(cuda_built 1)
