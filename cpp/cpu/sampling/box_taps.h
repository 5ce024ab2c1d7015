// How kernels read a list of taps.
#pragma once

#include "cpu/sampling/align.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

// with_elements(), for the types that this instruction set has kernels for.
template <class Body>
void with_built_elements(const AlignProblem& problem, const Body& body) {
  with_elements(problem, [&](auto type, auto source) {
    if constexpr (kIsBuilt<decltype(type)>) body(type, source);
  });
}

template <class Weight>
struct Taps {
  const Tap<Weight>*first, *last;

  const Tap<Weight>* begin() const { return first; }
  const Tap<Weight>* end() const { return last; }
};

// The taps of one box of a list.
template <class Weight>
class BoxTaps {
 public:
  BoxTaps(const Regions& regions, const TapList& list, int64_t index)
      : taps_(static_cast<const Tap<Weight>*>(list.taps)),
        rows_(list.starts + index * (regions.bins_y + regions.bins_x)),
        columns_(rows_ + regions.bins_y) {}

  Taps<Weight> y(int32_t bin) const { return {taps_ + rows_[bin], taps_ + rows_[bin + 1]}; }
  Taps<Weight> x(int32_t bin) const { return {taps_ + columns_[bin], taps_ + columns_[bin + 1]}; }

  bool has_row(int32_t bin) const { return rows_[bin] != rows_[bin + 1]; }

  // Calls visit(y, x, y's weight, x's weight) for each cell of a bin.
  template <class Visit>
  ROIPOOL_INLINE void for_pairs(int32_t bin_y, int32_t bin_x, const Visit& visit) const {
    const Taps<Weight> columns = x(bin_x);
    for (const Tap<Weight> row : y(bin_y)) {
      for (const Tap<Weight>& column : columns)
        visit(row.cell, column.cell, row.weight, column.weight);
    }
  }

 private:
  const Tap<Weight>* taps_;
  const int64_t *rows_, *columns_;
};

}  // namespace roipool::cpu::ROIPOOL_ISA
