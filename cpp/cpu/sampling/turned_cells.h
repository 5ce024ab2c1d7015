// The cells of a rotated box's bins. Such bins are not separable, and a box may have millions of
// cells, so the cells are listed a run at a time. That also keeps a copy of the geometry out of
// every unrolled loop.
#pragma once

#include "common/sampling/rotated_slopes.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

// A cell's `Weight` is a number if the Sampling is `Rotated`, and CellSlopes if `RotatedSlopes`.
template <class Sampling, class Real, class Weight = Real>
class TurnedCells {
 public:
  TurnedCells(const AlignProblem& problem, int64_t box, const Window& window)
      : box_(Sampling::template box<Real>(problem, box)), window_(window) {
    fill = fill_value<Real>(box_.kind);
  }

  static bool has_row(int32_t /*p*/) { return true; }

  template <class Visit>
  ROIPOOL_INLINE void for_cells(int32_t p, int32_t q, const Visit& visit) const {
    if (p != bin_y_ || q != bin_x_ || listed_.first != 0) list(p, q, 0);
    while (true) {
      for (int i = 0; i < listed_.count; ++i) visit(cells_[i].y, cells_[i].x, cells_[i].weight);
      if (listed_.next < 0) return;
      list(p, q, listed_.next);
    }
  }

  Real fill;

 private:
  static constexpr int kMostCells = 256;

  struct Cell {
    int32_t y, x;
    Weight weight;
  };

  // The samples from `first` up to `next`, which have `count` cells.
  struct Run {
    int64_t first, next;
    int count;
  };

  __attribute__((noinline)) void list(int32_t p, int32_t q, int64_t first) const {
    int count = 0;
    const auto add = [&](int32_t y, int32_t x, const Weight& weight) {
      cells_[count++] = {y, x, weight};
    };
    const auto is_full = [&] { return count + 4 > kMostCells; };
    int64_t next;
    if constexpr (std::is_same_v<Sampling, Rotated>) {
      next = box_.for_cells_from(first, p, q, window_, add, is_full);
    } else {
      next = box_.for_slopes_from(first, p, q, window_, add, is_full);
    }
    bin_y_ = p;
    bin_x_ = q;
    listed_ = {first, next, count};
  }

  decltype(Sampling::template box<Real>(AlignProblem{}, 0)) box_;
  Window window_;
  mutable int32_t bin_y_ = -1, bin_x_ = -1;
  mutable Run listed_{};
  mutable Cell cells_[kMostCells];
};

}  // namespace roipool::cpu::ROIPOOL_ISA
