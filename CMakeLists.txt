cmake_minimum_required(VERSION 3.24)
project(jax_roipool LANGUAGES CXX)

set(JAX_ROIPOOL_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
option(JAX_ROIPOOL_CUDA_ON_HOST "For tests: also compile the CUDA kernels for the CPU" OFF)
option(JAX_ROIPOOL_SANITIZE "Build under AddressSanitizer and UBSan" OFF)
option(JAX_ROIPOOL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR "jax_roipool needs GCC or Clang: its kernels use their vector extensions.")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)

# Importing jaxlib would need jax, which the build does not have.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
    "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE jaxlib_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.metadata as m; print(m.version('jaxlib'))"
  OUTPUT_VARIABLE jaxlib_version OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# Contraction into fused multiply-adds would move bin edges and IoU off the peers' values.
add_library(settings INTERFACE)
target_include_directories(settings INTERFACE cpp)
target_include_directories(settings SYSTEM INTERFACE "${jaxlib_folder}/include")
target_compile_definitions(settings INTERFACE ROIPOOL_JAXLIB_VERSION="${jaxlib_version}")
target_compile_options(settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-Wall;-Wextra;-Wno-psabi>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${JAX_ROIPOOL_WERROR}>>:-Werror>")
if(JAX_ROIPOOL_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # Without these, instrumenting the unrolled kernels takes minutes for each instruction set.
  # AddressSanitizer sees the accesses that the three dropped checks would.
  target_compile_options(settings INTERFACE ${sanitizers} -O1 -g1
    -fno-sanitize=null,pointer-overflow,object-size -fno-sanitize-address-use-after-scope
    $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  target_link_options(settings INTERFACE ${sanitizers})
  set(keep_symbols NOSTRIP)
endif()

function(add_python_module name)
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${keep_symbols} ${ARGN})
  target_link_libraries(${name} PRIVATE settings)
  install(TARGETS ${name} LIBRARY DESTINATION jax_roipool)
endfunction()

include(cpp/cuda/detect.cmake)
file(GLOB cuda_kernels CONFIGURE_DEPENDS cpp/cuda/*.cu)
list(FILTER cuda_kernels EXCLUDE REGEX "/probe.cu$")

add_subdirectory(cpp/cpu)
if(cuda_built)
  add_subdirectory(cpp/cuda)
endif()
if(JAX_ROIPOOL_CUDA_ON_HOST)
  add_subdirectory(tests/cuda_on_host)
endif()
