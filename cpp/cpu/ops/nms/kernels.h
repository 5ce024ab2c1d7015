// The SIMD kernels of NMS, and the boxes that they are given.
#pragma once

#include "common/nms.h"
#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

template <class Real>
using RankKey = std::make_unsigned_t<IntegerLike<Real>>;

// Better scores have lower keys, NaN has 0, and none has the highest. For scalars and vectors.
template <class Real, class Keys = RankKey<Real>, class Scores>
ROIPOOL_INLINE Keys rank_key(Scores scores) {
  constexpr RankKey<Real> kSign = ~RankKey<Real>{0} / 2 + 1;
  const auto bits = bit_cast<Keys>(scores);
  const Keys magnitude = bits & ~kSign;
  const Keys key = bits >= kSign ? bits : kSign - bits;
  return magnitude > bit_cast<RankKey<Real>>(static_cast<Real>(__builtin_inf())) ? Keys{} : key;
}

template <class Real>
struct Ranked {
  RankKey<Real> key;
  int32_t index;
};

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
