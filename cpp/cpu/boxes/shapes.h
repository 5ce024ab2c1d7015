// Vectors of boxes.
#pragma once

#include "cpu/boxes/box_block.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Rule>
using Shapes = typename Rule::template Shape<Vector<typename Rule::Real>>;

template <class Rule, class FieldAt, size_t... Field>
ROIPOOL_INLINE Shapes<Rule> shapes_of(const FieldAt& at, std::index_sequence<Field...> /*all*/) {
  return {at(Field)...};
}

template <class Rule>
ROIPOOL_INLINE Shapes<Rule> in_every_lane(const ShapeOf<Rule>& box) {
  const auto fields = bit_cast<Fields<Rule>>(box);
  return shapes_of<Rule>(
      [&](int i) ROIPOOL_LAMBDA { return broadcast<Vector<typename Rule::Real>>(fields.at[i]); },
      std::make_index_sequence<kFieldsOf<Rule>>{});
}

template <class Rule>
ROIPOOL_INLINE Shapes<Rule> lanes_from(const BoxBlock<Rule>& block, int lane) {
  return shapes_of<Rule>(
      [&](int i) ROIPOOL_LAMBDA { return load<typename Rule::Real>(block.fields[i] + lane); },
      std::make_index_sequence<kFieldsOf<Rule>>{});
}

}  // namespace roipool::cpu::ROIPOOL_ISA
