#include "cpu/sampling/rotated_align.h"
#include "cpu/sampling/box_taps.h"
#include "cpu/sampling/weighted_sums.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Turned bins are not separable, and a box may have millions of cells, so they are listed in runs.
// That also keeps one copy of the geometry out of every unrolled loop.
template <class Real>
class BinsInWindow {
 public:
  BinsInWindow(const AlignProblem& problem, int64_t box, const Window& window)
      : box_(Rotated::box<Real>(problem, box)), window_(window) {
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
    Real weight;
  };

  struct Run {
    int64_t first, next;
    int count;
  };

  __attribute__((noinline)) void list(int32_t p, int32_t q, int64_t first) const {
    int count = 0;
    const int64_t next = box_.for_cells_from(
        first, p, q, window_,
        [&](int32_t y, int32_t x, Real weight) { cells_[count++] = {y, x, weight}; },
        [&] { return count + 4 > kMostCells; });
    bin_y_ = p;
    bin_x_ = q;
    listed_ = {first, next, count};
  }

  TurnedBins<Real> box_;
  Window window_;
  mutable int32_t bin_y_ = -1, bin_x_ = -1;
  mutable Run listed_{};
  mutable Cell cells_[kMostCells];
};

}  // namespace

void rotated_align(const AlignProblem& problem, const Job& job, Workspace& space) {
  with_built_elements(problem, [&](auto type, auto source) {
    using T = decltype(type);
    sum_bins<T, decltype(source)>(problem, job, job.boxes, job.box_count, space, [&](int64_t i) {
      return BinsInWindow<RealOf<T>>(problem, job.boxes[i], job.footprints[job.boxes[i]].window);
    });
  });
}

void rotated_align_adjoint(const AlignProblem& problem, const Job& job, void* sums,
                           Workspace& space) {
  with_built_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    adjoint_of_bins<T>(
        problem.regions, problem.pooled, job, job.boxes, job.box_count, sums, space,
        [&](int64_t i) { return BinsInWindow<RealOf<T>>(problem, job.boxes[i], job.window); });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
