// Files named *.simd.cc are compiled once for each instruction set, in the namespace ROIPOOL_ISA.
// They use no standard containers or algorithms, whose out-of-line copies all sets would share.
#pragma once

#include <string>
#include <vector>

#include "common/element.h"

namespace roipool::cpu {

// The sets that this build has and this CPU runs, best last.
std::vector<std::string> instruction_sets();

// An index into those: the best, unless a test chose another.
int chosen_instruction_set();
void use_instruction_set(const std::string& name);

// Kernels over a map have float64 only in the first set: it is for checking results, not for
// speed, and further copies would lengthen the build.
inline int instruction_set_for(Element element) {
  return element == Element::kFloat64 ? 0 : chosen_instruction_set();
}

inline int vector_bytes(Element element) { return 16 << instruction_set_for(element); }

}  // namespace roipool::cpu

// Declares the function `name` for each set, and `name_kernel(element)`, which picks one.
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

// The same for a template of one type, which the *.simd.cc file instantiates.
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
