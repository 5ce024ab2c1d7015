add_python_module(_cuda module.cc probe.cu ${cuda_kernels})
target_link_libraries(_cuda PRIVATE CUDA::cudart_static)
set_target_properties(_cuda PROPERTIES
  CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
target_compile_options(_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${JAX_ROIPOOL_WERROR}>>:--Werror=all-warnings>")
