// The running maximum of K vectors of channels, and where it was found.
#pragma once

#include "common/pool/pool.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

// The lanes of one bin, or of one column. `positions` is used only with an argmax.
template <class Real>
struct Lanes {
  Real* values;
  IntegerLike<Real>* positions;

  Lanes operator+(int64_t offset) const { return {values + offset, positions + offset}; }
};

template <class Real, int N, int K, bool WithArgmax>
class Maxima {
 public:
  using Values = Vector<Real, N>;
  using Positions = Vector<IntegerLike<Real>, N>;
  using Mask = decltype(Values{} != Values{});

  template <class Source>
  ROIPOOL_INLINE Maxima(const Source* cell, Positions here) {
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      best_[k] = load<Real, N>(cell + k * N);
      where_[k] = here;
    });
  }

  ROIPOOL_INLINE explicit Maxima(Lanes<Real> saved, Positions shift = Positions{}) {
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      best_[k] = load<Real, N>(saved.values + k * N);
      if (WithArgmax) where_[k] = load<IntegerLike<Real>, N>(saved.positions + k * N) + shift;
    });
  }

  // Takes a later cell, but passes over its NaNs. Returns a mask of the lanes in which any of the K
  // vectors had a NaN.
  template <class Source>
  ROIPOOL_INLINE Mask take(const Source* cell, Positions here) {
    Mask nans{};
    Values previous{};
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      const Values candidate = load<Real, N>(cell + k * N);
      if (WithArgmax) where_[k] = candidate > best_[k] ? here : where_[k];
      best_[k] = maximum(best_[k], candidate);
      if (K == 1 || k % 2 == 1) nans |= unordered(previous, candidate);
      previous = candidate;
    });
    return nans;
  }

  template <class Source>
  ROIPOOL_INLINE void take_with_nans(const Source* cell, Positions here) {
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      const Values candidate = load<Real, N>(cell + k * N);
      select(k, replaces(candidate, best_[k]), candidate, here);
    });
  }

  // Takes the maxima of later cells, which are not NaN.
  ROIPOOL_INLINE void take(Lanes<Real> later) {
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      const Values candidate = load<Real, N>(later.values + k * N);
      if constexpr (WithArgmax) {
        const auto there = load<IntegerLike<Real>, N>(later.positions + k * N);
        where_[k] = candidate > best_[k] ? there : where_[k];
      }
      best_[k] = maximum(best_[k], candidate);
    });
  }

  // Takes another column's maxima, which are not NaN. They may lie on an earlier row than the best
  // so far, so a tie goes to the lower position.
  ROIPOOL_INLINE void merge(Lanes<Real> column, Positions shift) {
    if constexpr (!WithArgmax) return take(column);
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      const Values candidate = load<Real, N>(column.values + k * N);
      const auto there = load<IntegerLike<Real>, N>(column.positions + k * N) + shift;
      const Mask wins = (candidate > best_[k]) | ((candidate == best_[k]) & (there < where_[k]));
      select(k, wins, candidate, there);
    });
  }

  ROIPOOL_INLINE Mask negative_zeros() const {
    Mask found{};
    const auto pattern = bit_cast<Mask>(-Values{});
    unrolled<K>([&](int k) ROIPOOL_LAMBDA { found |= bit_cast<Mask>(best_[k]) == pattern; });
    return found;
  }

  ROIPOOL_INLINE void save(Lanes<Real> target) const {
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      store(target.values + k * N, best_[k]);
      if (WithArgmax) store(target.positions + k * N, where_[k]);
    });
  }

 private:
  ROIPOOL_INLINE void select(int k, Mask wins, Values candidate, Positions there) {
    best_[k] = wins ? candidate : best_[k];
    where_[k] = wins ? there : where_[k];
  }

  Values best_[K];
  Positions where_[K];
};

}  // namespace roipool::cpu::ROIPOOL_ISA
