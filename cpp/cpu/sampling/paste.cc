// Pastes masks with a threshold. Nearly all of the result lies outside the boxes, so the time is
// that of clearing it. Inside a box, a row of pixels lies between two rows of the mask. Those two
// mask rows are stretched to the box's width once, and serve every row of pixels between them.
#include "cpu/solve.h"

#include <algorithm>
#include <vector>

#include "common/sampling/paste.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {
namespace {

template <class Real>
bool reads_a_cell(Real place, int32_t cells) {
  return place > -1 && place < static_cast<Real>(cells) && cells > 0;
}

// For a place that reads a cell.
template <class Real>
Between<Real> between(Real place) {
  const int32_t cell = place < 0 ? -1 : static_cast<int32_t>(place);
  return {cell, place - static_cast<Real>(cell)};
}

// Writes the pixels of one mask that read a cell.
template <class Real>
class Paster {
 public:
  Paster(const PasteProblem& problem, int64_t mask)
      : height_(problem.mask_height),
        width_(problem.mask_width),
        cells_(static_cast<const Real*>(problem.masks) + mask * height_ * width_),
        across_(static_cast<const Real*>(problem.across) + mask * problem.width),
        threshold_(static_cast<const Real*>(problem.thresholds)[mask]),
        columns_{0, problem.width} {}

  void paste_row(Real place, std::uint8_t* pixels) {
    if (!reads_a_cell(place, height_)) return;
    const Between<Real> y = between(place);
    move_to(y.cell);
    const Real* const upper = upper_.data();
    // A row without weight is not read, in case it holds a NaN.
    const Real* const lower = y.fraction > 0 ? lower_.data() : zeros_.data();
    const Real threshold = threshold_;
    for (int32_t i = 0, count = columns_.size(), first = columns_.begin; i < count; ++i) {
      pixels[first + i] = upper[i] * y.weight(0) + lower[i] * y.weight(1) >= threshold;
    }
  }

 private:
  static constexpr int32_t kNoRow = -3;

  void move_to(int32_t row) {
    if (row == upper_row_) return;
    if (upper_row_ == kNoRow) find_columns();
    if (row == upper_row_ + 1) {
      upper_.swap(lower_);
    } else {
      stretch(row, upper_);
    }
    stretch(row + 1, lower_);
    upper_row_ = row;
  }

  void find_columns() {
    while (!columns_.empty() && !reads_a_cell(across_[columns_.begin], width_)) ++columns_.begin;
    while (!columns_.empty() && !reads_a_cell(across_[columns_.end - 1], width_)) --columns_.end;
    places_.resize(columns_.size());
    std::transform(across_ + columns_.begin, across_ + columns_.end, places_.begin(), [&](Real x) {
      // A NaN passes no threshold.
      return reads_a_cell(x, width_) ? between(x) : Between<Real>{0, not_a_number<Real>()};
    });
    zeros_.resize(places_.size());
    padded_.resize(width_ + 2);
  }

  void stretch(int32_t row, std::vector<Real>& stretched) {
    if (row < 0 || row >= height_) {
      stretched = zeros_;
      return;
    }
    Real* const cells = padded_.data() + 1;
    std::copy_n(cells_ + int64_t{row} * width_, width_, cells);
    stretched.resize(places_.size());
    std::transform(places_.begin(), places_.end(), stretched.begin(), [&](Between<Real> x) {
      return cells[x.cell] * x.weight(0) + cells[x.fraction > 0 ? x.cell + 1 : -1] * x.weight(1);
    });
  }

  const int32_t height_, width_;
  const Real *cells_, *across_;
  const Real threshold_;
  Range columns_;
  std::vector<Between<Real>> places_;
  int32_t upper_row_ = kNoRow;
  std::vector<Real> upper_, lower_, zeros_;
  std::vector<Real> padded_;  // a row of the mask, between two zeros
};

// Some rows of the result, counted through all its masks.
template <class Real>
void paste_rows(const PasteProblem& problem, int64_t row, int64_t end) {
  while (row < end) {
    const int64_t mask = row / problem.height;
    Paster<Real> paster(problem, mask);
    for (; row < std::min(end, (mask + 1) * problem.height); ++row) {
      std::uint8_t* const pixels = problem.pasted + row * problem.width;
      std::memset(pixels, 0, problem.width);
      paster.paste_row(static_cast<const Real*>(problem.down)[row], pixels);
    }
  }
}

}  // namespace

template <>
void solve(const PasteProblem& problem) {
  const int64_t rows = problem.count * problem.height;
  const int64_t bytes = rows * problem.width;
  if (bytes == 0) return;
  const Team team(0.1 * static_cast<double>(bytes));
  // Each page is written straight after Linux has cleared it, while it is still in the cache. Two
  // threads meet on a page only at the ends of their bands, so the bands are few.
  if (bytes >= tuning().large_result_bytes) ask_for_huge_pages(problem.pasted, bytes);
  const int64_t band = ceil_div(rows, int64_t{team.size()} * 2 * tuning().jobs_per_thread);
  team.run(ceil_div(rows, band), [&](int64_t index, int /*thread*/) {
    with_real(problem.element, [&](auto type) {
      paste_rows<decltype(type)>(problem, index * band, std::min((index + 1) * band, rows));
    });
  });
}

}  // namespace roipool::cpu
