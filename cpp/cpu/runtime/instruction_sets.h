// Files named *.simd.cc are compiled once for each instruction set, in the namespace ROIPOOL_ISA.
// Those files use no standard containers or algorithms: the linker would keep one out-of-line copy
// for all sets, and that copy might hold instructions that the CPU lacks.
#pragma once

#include <string>
#include <vector>

#include "common/element.h"

namespace roipool::cpu {

// The names of the instruction sets that this build has and this CPU runs, best last.
std::vector<std::string> instruction_sets();

// An index into `instruction_sets()`. It names the best set, unless a test chose another.
int chosen_instruction_set();
void use_instruction_set(const std::string& name);

// Kernels that read a feature map are built for float64 only in the first set. Float64 is for
// checking results, not for speed, and further copies would lengthen the build.
inline int instruction_set_for(Element element) {
  return element == Element::kFloat64 ? 0 : chosen_instruction_set();
}

inline int vector_bytes(Element element) { return 16 << instruction_set_for(element); }

}  // namespace roipool::cpu

// Declares the function `name` in the namespace of each set. Also defines `name_kernel(element)`,
// which returns the version of `name` to use for that element type.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROIPOOL_KERNEL(name, ...)                      \
  using name##_type = __VA_ARGS__;                     \
  namespace baseline {                                 \
  name##_type name;                                    \
  }                                                    \
  namespace avx2 {                                     \
  name##_type name;                                    \
  }                                                    \
  namespace avx512 {                                   \
  name##_type name;                                    \
  }                                                    \
  inline name##_type* name##_kernel(Element element) { \
    name##_type* const sets[]{ROIPOOL_SETS(name)};     \
    return sets[instruction_set_for(element)];         \
  }

// Like ROIPOOL_KERNEL, but for a function template with one type parameter. The *.simd.cc file
// instantiates the template, and `name_kernel<Type>()` returns the chosen set's version.
#define ROIPOOL_KERNEL_TEMPLATE(Type, Result, name, parameters) \
  namespace baseline {                                          \
  template <class Type>                                         \
  Result name parameters;                                       \
  }                                                             \
  namespace avx2 {                                              \
  template <class Type>                                         \
  Result name parameters;                                       \
  }                                                             \
  namespace avx512 {                                            \
  template <class Type>                                         \
  Result name parameters;                                       \
  }                                                             \
  template <class Type>                                         \
  auto name##_kernel() {                                        \
    Result(*const sets[]) parameters{ROIPOOL_SETS(name<Type>)}; \
    return sets[chosen_instruction_set()];                      \
  }
// NOLINTEND(bugprone-macro-parentheses)

#ifdef ROIPOOL_HAS_AVX_SETS
#define ROIPOOL_SETS(name) baseline::name, avx2::name, avx512::name
#else
#define ROIPOOL_SETS(name) baseline::name
#endif
