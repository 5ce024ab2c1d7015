set_source_files_properties(${cuda_kernels} PROPERTIES LANGUAGE CXX)
add_python_module(_cuda_on_host module.cc blocks.cc fiber.cc ${cuda_kernels})
target_include_directories(_cuda_on_host BEFORE PRIVATE .)
# Packets are read from arrays of their lanes, as CUDA allows.
target_compile_options(_cuda_on_host PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
target_compile_options(_cuda_on_host PRIVATE -fdata-sections)
target_link_options(_cuda_on_host PRIVATE "LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld")
