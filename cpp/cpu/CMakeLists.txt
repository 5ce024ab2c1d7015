file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *.simd.cc)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(REMOVE_ITEM sources ${simd_sources})

add_python_module(_cpu ${sources})
target_compile_definitions(_cpu PRIVATE
  ROIPOOL_VERSION="${SKBUILD_PROJECT_VERSION_FULL}" ROIPOOL_CUDA_BUILT=${cuda_built})

find_package(Threads REQUIRED)
target_link_libraries(_cpu PRIVATE Threads::Threads)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_cpu PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "OpenMP was not found: jax_roipool's CPU kernels will use one thread.")
endif()

function(add_instruction_set name vector_bytes)
  add_library(simd_${name} OBJECT ${simd_sources})
  target_compile_definitions(simd_${name} PRIVATE
    ROIPOOL_ISA=${name} ROIPOOL_VECTOR_BYTES=${vector_bytes})
  target_compile_options(simd_${name} PRIVATE ${ARGN})
  target_link_libraries(simd_${name} PRIVATE settings)
  target_link_libraries(_cpu PRIVATE simd_${name})
endfunction()

# Oldest first: of the copies of an inline function, the linker keeps the first.
add_instruction_set(baseline 16)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86_64)
if(targets_x86_64)
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 32 ${avx2_flags})
  add_instruction_set(avx512 64 ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
  # GCC 12 warns about its own AVX-512 header.
  target_compile_options(simd_avx512 PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
