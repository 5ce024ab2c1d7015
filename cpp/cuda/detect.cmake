# Decides whether to build the CUDA module, and for which GPUs. Sets `cuda_built`.
string(TOUPPER "${JAX_ROIPOOL_CUDA}" cuda_choice)
if(NOT cuda_choice MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "JAX_ROIPOOL_CUDA must be AUTO, ON or OFF, but is '${JAX_ROIPOOL_CUDA}'.")
endif()

set(cuda_built 0)
if(cuda_choice STREQUAL "OFF")
  return()
endif()

# The compiler that build_backend.py has pip fetch. It looks for its libraries in lib64, but they
# are in lib.
find_program(nvcc_on_path nvcc NO_CACHE NO_DEFAULT_PATH PATHS ENV PATH)
if(NOT nvcc_on_path AND "$ENV{CUDACXX}" STREQUAL "")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu13 as folder; print(folder.__path__[0])"
    OUTPUT_VARIABLE fetched OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(EXISTS "${fetched}/bin/nvcc")
    set(ENV{CUDACXX} "${fetched}/bin/nvcc")
    set(ENV{CUDAFLAGS} "$ENV{CUDAFLAGS} \"-L${fetched}/lib\"")
  endif()
endif()

# This also fails for an nvcc that refuses the host compiler.
include(CheckLanguage)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)  # the build folder is kept, and nvcc may have come since
endif()
check_language(CUDA)
set(nvcc_release "")
if(CMAKE_CUDA_COMPILER)
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE nvcc_banner)
  string(REGEX MATCH "release ([0-9]+)" nvcc_release "${nvcc_banner}")
endif()
if(NOT nvcc_release OR CMAKE_MATCH_1 LESS 12)
  if(cuda_choice STREQUAL "ON")
    message(FATAL_ERROR "JAX_ROIPOOL_CUDA=ON needs a working nvcc 12 or newer, on the PATH or in CUDACXX. Without --no-build-isolation, pip fetches one.")
  endif()
  message(STATUS "No working nvcc 12 or newer: building jax_roipool without CUDA kernels.")
  return()
endif()

# The build folder is kept, so the list is made anew each time. Only one that was given with -D may
# come from the cache; the entry that CMake itself makes from CUDAARCHS has another help text.
get_property(architectures_help CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY HELPSTRING)
if(NOT "$ENV{CUDAARCHS}" STREQUAL "")
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES OR architectures_help STREQUAL "CUDA architectures")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/architectures.py" ${cuda_choice}
      "${CMAKE_CUDA_COMPILER}"
    OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
endif()
message(STATUS "Building jax_roipool's CUDA kernels for: ${CMAKE_CUDA_ARCHITECTURES}")
enable_language(CUDA)
# The compiler's own runtime, and not that of another toolkit. FindCUDAToolkit would also want a
# libcudart.so, which the fetched one lacks.
find_library(cuda_runtime cudart_static REQUIRED NO_CACHE NO_DEFAULT_PATH
  PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
set(cuda_built 1)
