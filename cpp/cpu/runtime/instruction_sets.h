// The SIMD kernels, compiled once for each instruction set and chosen at run time.
#pragma once

#include <string>
#include <vector>

#include "cpu/simd/kernels.h"

namespace roipool::cpu {

// The sets that this build has and this CPU runs, best last.
std::vector<const Kernels*> supported_kernels();

// The set in use: the best, unless a test chose another.
const Kernels& kernels();
void use_instruction_set(const std::string& name);

}  // namespace roipool::cpu
