// Rows of a single point, as `sample_points` and `deformable_conv` have them. Such a row is little
// work, so these kernels have no loop over a row's points, and convert a block's rows in one run.
//
// A cell with fewer channels than a vector is still read as one vector: the narrowest that holds
// the cell. The lanes past its channels belong to the next cells, and are thrown away.
#pragma once

#include "cpu/points/point_blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {

// Where the cells of a block's corners lie in memory.
template <class T>
struct CornerCells {
  alignas(64) std::uintptr_t addresses[4][kPointBlock];

  ROIPOOL_INLINE const T* at(int corner, int point) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const T*>(addresses[corner][point]);
  }
};

// One batch entry's cells, and then a cell of zeros that stands in for corners off the map. A
// vector may be read from any place in any cell, as the last cells are read from a padded copy.
template <class T>
class PaddedCells {
 public:
  PaddedCells(const T* values, int64_t cells, int64_t stride, int64_t channels, Scratch& scratch)
      : stride_bytes_(stride * sizeof(T)),
        first_copied_(channels >= kLanes<RealOf<T>>
                          ? cells
                          : greater<int64_t>(cells - ceil_div(kLanes<RealOf<T>>, stride), 0)) {
    const int64_t copied = (cells - first_copied_) * stride;
    T* const copy = zeros_in<T>(scratch, copied + stride + kLanes<RealOf<T>>);
    if (copied > 0) memcpy(copy, values + first_copied_ * stride, copied * sizeof(T));
    zeros_ = reinterpret_cast<std::uintptr_t>(copy + copied);
    values_ = reinterpret_cast<std::uintptr_t>(values);
    copy_ = reinterpret_cast<std::uintptr_t>(copy) - first_copied_ * stride_bytes_;
  }

  // For whole vectors of points. A cell of -1 gets the zeros.
  template <class Index>
  __attribute__((noinline)) void locate(const Index (&cells)[4][kPointBlock], int points,
                                        CornerCells<T>& found) const {
    const PaddedCells own = *this;  // which the stores cannot change
    const auto count = static_cast<int>(round_up(points, kLanes<RealOf<T>>));
    for (int corner = 0; corner < 4; ++corner) {
      for (int i = 0; i < count; ++i) {
        const int64_t cell = cells[corner][i];
        const std::uintptr_t address =
            (cell < own.first_copied_ ? own.values_ : own.copy_) + cell * own.stride_bytes_;
        found.addresses[corner][i] = cell < 0 ? own.zeros_ : address;
      }
    }
  }

 private:
  std::uintptr_t values_, copy_, zeros_;
  int64_t stride_bytes_, first_copied_;
};

// Over the four corners. The upper and the lower pair are summed apart, so that less waits.
template <class WeightOf, class ValueOf>
ROIPOOL_INLINE auto weighted_sum(const WeightOf& weight_of, const ValueOf& value_of) {
  return multiply_add(weight_of(1), value_of(1), weight_of(0) * value_of(0)) +
         multiply_add(weight_of(3), value_of(3), weight_of(2) * value_of(2));
}

// Writes the `channels` sums of each of these points, one point after another. The points' heads
// take turns from `head` on. Up to N numbers past the last sum are overwritten.
template <int N, class T, class Real>
ROIPOOL_INLINE void sum_corners(const CornerCells<T>& cells, const BlockCorners<Real>& corners,
                                Range points, int64_t head, int64_t heads, int64_t channels,
                                Real* sums) {
  using V = Vector<Real, N>;
  const auto sum_point = [&](int i, int64_t first_channel, const auto& for_vectors) ROIPOOL_LAMBDA {
    const T* own[4];
    V weights[4];
    unrolled<4>([&](int k) ROIPOOL_LAMBDA {
      own[k] = cells.at(k, i) + first_channel;
      weights[k] = broadcast<V>(corners.weights[k][i]);
    });
    for_vectors([&](int64_t c) ROIPOOL_LAMBDA {
      store(sums + c,
            weighted_sum([&](int k) ROIPOOL_LAMBDA { return weights[k]; },
                         [&](int k) ROIPOOL_LAMBDA { return load<Real, N>(own[k] + c); }));
    });
    sums += channels;
  };
  const auto one_vector = [](const auto& body) ROIPOOL_LAMBDA { body(0); };
  if (channels <= N && heads == 1) {
    for (int i = points.begin; i < points.end; ++i) sum_point(i, 0, one_vector);
    return;
  }
  for (int i = points.begin; i < points.end; ++i, head = head + 1 == heads ? 0 : head + 1) {
    if (N < kLanes<Real> || channels <= N) {
      sum_point(i, head * channels, one_vector);
      continue;
    }
    sum_point(i, head * channels, [&](const auto& body) ROIPOOL_LAMBDA {
      for (int64_t c = 0; c < channels - N; c += N) body(c);
      body(channels - N);
    });
  }
}

}  // namespace roipool::cpu::ROIPOOL_ISA
