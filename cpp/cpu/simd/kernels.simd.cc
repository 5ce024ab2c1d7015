#include "cpu/simd/kernels.h"

#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

extern const Kernels kKernels;
const Kernels kKernels{kName,  kVectorBytes, pool, scatter,           align,
                       spread, write_sums,   fold, suppresses<float>, suppresses<double>};

}  // namespace roipool::cpu::ROIPOOL_ISA
