#include "cpu/ops/nms/suppress.h"

namespace roipool::cpu::ROIPOOL_ISA {

template decltype(suppresses<OverlapRule<float>>) suppresses<OverlapRule<float>>;
template decltype(suppresses<OverlapRule<double>>) suppresses<OverlapRule<double>>;

}  // namespace roipool::cpu::ROIPOOL_ISA
