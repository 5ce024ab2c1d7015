// The SIMD kernels of NMS, and the boxes that they are given.
#pragma once

#include "common/nms.h"
#include "common/rank.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

// Lists the scores of a range whose keys are in [low, high), and returns how many there are.
ROIPOOL_KERNEL_TEMPLATE(Real, int, list_keys,
                        (const Real* scores, Range, RankKey<Real> low, RankKey<Real> high,
                         Ranked<Real>* list))

constexpr int kBlockSize = 16;

// Boxes, with an array for each field of their shape. Lanes that are not in use overlap nothing.
template <class Rule>
struct alignas(64) BoxBlock {
  using Real = typename Rule::Real;

  Real fields[kFieldsOf<Rule>][kBlockSize];

  ROIPOOL_INLINE BoxBlock() {
    for (auto& field : fields) {
      for (Real& lane : field) lane = not_a_number<Real>();
    }
  }

  ROIPOOL_INLINE void put(int64_t lane, const ShapeOf<Rule>& box) {
    const auto values = bit_cast<Fields<Rule>>(box);
    for (int i = 0; i < kFieldsOf<Rule>; ++i) fields[i][lane] = values.at[i];
  }
};

// Whether any of these boxes suppresses the candidate.
ROIPOOL_KERNEL_TEMPLATE(Rule, bool, suppresses,
                        (const BoxBlock<Rule>* begin, const BoxBlock<Rule>* end,
                         const ShapeOf<Rule>& candidate, Rule))

}  // namespace roipool::cpu
