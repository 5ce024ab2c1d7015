// How kernels read a list of taps.
#pragma once

#include "cpu/ops/align/kernels.h"

namespace roipool::cpu::ROIPOOL_ISA {

template <class Real>
struct Taps {
  const Tap<Real>*first, *last;

  const Tap<Real>* begin() const { return first; }
  const Tap<Real>* end() const { return last; }
};

// The taps of one box of a list.
template <class Real>
class BoxTaps {
 public:
  BoxTaps(const Regions& regions, const TapList& list, int64_t index)
      : taps_(static_cast<const Tap<Real>*>(list.taps)),
        rows_(list.starts + index * (regions.bins_y + regions.bins_x)),
        columns_(rows_ + regions.bins_y) {}

  Taps<Real> y(int32_t bin) const { return {taps_ + rows_[bin], taps_ + rows_[bin + 1]}; }
  Taps<Real> x(int32_t bin) const { return {taps_ + columns_[bin], taps_ + columns_[bin + 1]}; }

 private:
  const Tap<Real>* taps_;
  const int64_t *rows_, *columns_;
};

}  // namespace roipool::cpu::ROIPOOL_ISA
