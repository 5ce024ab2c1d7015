# The CPU kernels as a program without Python, for ThreadSanitizer and for other architectures.
cmake_minimum_required(VERSION 3.24)
project(driver LANGUAGES CXX)

set(JAX_ROIPOOL_BASELINE_ONLY ON)
include(../../../cpp/settings.cmake)
add_subdirectory(../../../cpp/cpu cpu)
add_executable(driver driver.cc)
target_link_libraries(driver PRIVATE cpu_kernels settings xla_ffi)
