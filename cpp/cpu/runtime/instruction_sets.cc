#include "cpu/runtime/instruction_sets.h"

#include <atomic>
#include <stdexcept>

namespace roipool::cpu {

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

namespace {

std::atomic<const Kernels*>& chosen() {
  static std::atomic<const Kernels*> instance{supported_kernels().back()};
  return instance;
}

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> sets{&baseline::kKernels};
#ifdef __x86_64__
  // Every CPU with AVX2 and FMA has F16C, which older compilers cannot ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(&avx2::kKernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    sets.push_back(&avx512::kKernels);
  }
#endif
  return sets;
}

const Kernels& kernels() { return *chosen(); }

void use_instruction_set(const std::string& name) {
  for (const Kernels* set : supported_kernels()) {
    if (name == set->name) {
      chosen() = set;
      return;
    }
  }
  throw std::invalid_argument("this CPU or build has no instruction set " + name);
}

}  // namespace roipool::cpu
