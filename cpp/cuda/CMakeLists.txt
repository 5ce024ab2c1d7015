add_library(cuda_kernels OBJECT runtime/probe.cu ${cuda_kernels})
set_target_properties(cuda_kernels PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
target_compile_options(cuda_kernels PRIVATE
  --fmad=false "$<$<BOOL:${JAX_ROIPOOL_WERROR}>:--Werror=all-warnings>")
target_link_libraries(cuda_kernels PRIVATE settings)

add_python_module(_cuda module.cc)
find_package(Threads REQUIRED)
set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_link_libraries(_cuda PRIVATE cuda_kernels ${cuda_runtime} Threads::Threads ${CMAKE_DL_LIBS} rt)
