// Boxes, laid out for vectors.
#pragma once

#include "common/boxes/overlap.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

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

  ROIPOOL_INLINE ShapeOf<Rule> get(int64_t lane) const {
    Fields<Rule> values{};
    for (int i = 0; i < kFieldsOf<Rule>; ++i) values.at[i] = fields[i][lane];
    return bit_cast<ShapeOf<Rule>>(values);
  }

  ROIPOOL_INLINE void put(int64_t lane, const ShapeOf<Rule>& box) {
    const auto values = bit_cast<Fields<Rule>>(box);
    for (int i = 0; i < kFieldsOf<Rule>; ++i) fields[i][lane] = values.at[i];
  }
};

}  // namespace roipool::cpu
