#include "cpu/runtime/instruction_sets.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>

namespace roipool::cpu {
namespace {

std::atomic<int>& chosen() {
  static std::atomic<int> index{static_cast<int>(instruction_sets().size()) - 1};
  return index;
}

}  // namespace

std::vector<std::string> instruction_sets() {
#ifdef ROIPOOL_HAS_AVX_SETS
  // Every CPU with AVX2 and FMA has F16C, which older compilers cannot ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {"sse2"};
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return {"sse2", "avx2", "avx512"};
  }
  return {"sse2", "avx2"};
#elif defined(__aarch64__)
  return {"neon"};
#else
  return {"baseline"};
#endif
}

int chosen_instruction_set() { return chosen(); }

void use_instruction_set(const std::string& name) {
  const std::vector<std::string> names = instruction_sets();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    throw std::invalid_argument("this CPU or build has no instruction set " + name);
  }
  chosen() = static_cast<int>(found - names.begin());
}

}  // namespace roipool::cpu
