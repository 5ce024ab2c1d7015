# The kernels know nothing of Python or XLA, so tests/support/driver can build them alone.
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *.simd.cc)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(REMOVE_ITEM sources ${simd_sources} ${CMAKE_CURRENT_SOURCE_DIR}/module.cc)

add_library(cpu_kernels STATIC ${sources})
find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)
target_link_libraries(cpu_kernels PRIVATE settings Threads::Threads)
if(OpenMP_CXX_FOUND)
  target_link_libraries(cpu_kernels PRIVATE OpenMP::OpenMP_CXX)
endif()

function(add_instruction_set name vector_bytes)
  add_library(simd_${name} OBJECT ${simd_sources})
  target_compile_definitions(simd_${name} PRIVATE
    ROIPOOL_ISA=${name} ROIPOOL_VECTOR_BYTES=${vector_bytes})
  target_compile_options(simd_${name} PRIVATE ${ARGN})
  target_link_libraries(simd_${name} PRIVATE settings)
  target_sources(cpu_kernels PRIVATE $<TARGET_OBJECTS:simd_${name}>)
endfunction()

add_instruction_set(baseline 16)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86_64)
if(targets_x86_64 AND NOT JAX_ROIPOOL_BASELINE_ONLY)
  target_compile_definitions(cpu_kernels PUBLIC ROIPOOL_HAS_AVX_SETS)
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 32 ${avx2_flags})
  add_instruction_set(avx512 64 ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
  # GCC 12 warns about its own AVX-512 header.
  target_compile_options(simd_avx512 PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
