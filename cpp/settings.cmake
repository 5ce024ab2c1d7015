# The compiler's settings for all of our code, as the target `settings`. Needs Python_EXECUTABLE.
set(JAX_ROIPOOL_SANITIZE "" CACHE STRING "Build under sanitizers: address (with UBSan) or thread")
option(JAX_ROIPOOL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR "jax_roipool needs GCC or Clang: its kernels use their vector extensions.")
endif()

# Contraction into fused multiply-adds would move bin edges and IoU off the peers' values.
add_library(settings INTERFACE)
target_include_directories(settings INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
target_compile_options(settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-Wall;-Wextra;-Wno-psabi>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${JAX_ROIPOOL_WERROR}>>:-Werror>")
if(JAX_ROIPOOL_SANITIZE STREQUAL "thread")
  target_compile_options(settings INTERFACE -fsanitize=thread -O1 -g1)
  target_link_options(settings INTERFACE -fsanitize=thread)
elseif(JAX_ROIPOOL_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # Without these, instrumenting the unrolled kernels takes minutes for each instruction set.
  # AddressSanitizer sees the accesses that the three dropped checks would.
  target_compile_options(settings INTERFACE ${sanitizers} -O1 -g1
    -fno-sanitize=null,pointer-overflow,object-size -fno-sanitize-address-use-after-scope
    $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  target_link_options(settings INTERFACE ${sanitizers})
endif()

# XLA's headers are the target `xla_ffi`: their folder changes with each of pip's environments, and
# must not make the kernels compile again. Importing jaxlib would need jax, which the build lacks.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
    "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE jaxlib_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
    "import runpy, sys; print(runpy.run_path(sys.argv[1])['__version__'])" "${jaxlib_folder}/version.py"
  OUTPUT_VARIABLE jaxlib_version OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
add_library(xla_ffi INTERFACE)
target_include_directories(xla_ffi SYSTEM INTERFACE "${jaxlib_folder}/include")
target_compile_definitions(xla_ffi INTERFACE ROIPOOL_JAXLIB_VERSION="${jaxlib_version}")
