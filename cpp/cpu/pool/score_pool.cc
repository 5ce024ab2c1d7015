#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/pool/score_pool.h"
#include "cpu/runtime/workspaces.h"
#include "cpu/solve.h"

namespace roipool::cpu {
namespace {

constexpr int64_t kShortestPeriod = 64;
constexpr int64_t kLongPlane = 256;

// Sums each row's scores by class, where channel `c` has class `c % classes`. The classes repeat
// along memory with some period. So a SIMD kernel first folds the scores, adding up those that lie
// a whole number of periods apart, and only the totals of one period are then dealt to the classes.
template <class Real>
class ScorePool {
 public:
  explicit ScorePool(const ScorePoolProblem& problem)
      : problem_(problem),
        by_position_(problem.channels_last || problem.positions == 1),
        lines_(by_position_ ? problem.positions : problem.channels),
        line_(by_position_ ? problem.channels : problem.positions) {}

  // How a long row is cut into pieces depends only on its size, so the order of the additions does
  // not depend on the number of threads.
  void run() const {
    const int64_t classes = problem_.classes;
    const int64_t least = tuning().score_piece_elements;
    const int64_t pieces = std::clamp<int64_t>(lines_ * line_ / std::max(least, classes), 1,
                                               tuning().max_score_pieces);
    const int64_t rows_per_task = std::max<int64_t>(least / std::max(lines_ * line_, classes), 1);
    auto* const result = static_cast<Real*>(problem_.sums);
    std::vector<Real> partial(pieces == 1 ? 0 : problem_.rows * pieces * classes);
    const Team team(0.2 * static_cast<double>(problem_.rows * lines_ * line_));
    const Workspaces spaces(team);
    team.run(ceil_div(problem_.rows, rows_per_task) * pieces, [&](int64_t task, int thread) {
      const int64_t piece = task % pieces;
      const int64_t first_row = task / pieces * rows_per_task;
      for (int64_t row = first_row; row < std::min(first_row + rows_per_task, problem_.rows);
           ++row) {
        Real* const sums =
            (pieces == 1 ? result : partial.data()) + (row * pieces + piece) * classes;
        std::fill_n(sums, classes, Real{0});
        add_lines(row, piece * lines_ / pieces, (piece + 1) * lines_ / pieces, sums,
                  spaces[thread].values);
      }
    });
    for (int64_t i = 0; pieces > 1 && i < problem_.rows * classes; ++i) {
      result[i] = 0;
      for (int64_t piece = 0; piece < pieces; ++piece) {
        result[i] += partial[(i / classes * pieces + piece) * classes + i % classes];
      }
    }
  }

 private:
  void add_lines(int64_t row, int64_t begin, int64_t end, Real* sums, Scratch& scratch) const {
    if (begin == end || line_ == 0) return;
    const int64_t classes = problem_.classes;
    const auto folded = [&](int64_t line, int64_t lines, int64_t period) {
      Real* const totals = scratch.reserve<Real>(period);
      fold_kernel(problem_.element)(problem_.element, problem_.scores,
                                    (row * lines_ + line) * line_, lines * line_, period, totals);
      return totals;
    };
    if (by_position_) {
      const int64_t lines = std::min(ceil_div(kShortestPeriod, line_), end - begin);
      const Real* totals = folded(begin, end - begin, lines * line_);
      for (int64_t i = 0; i < lines; ++i, totals += line_) {
        for (int64_t c = 0; c < line_; c += classes) {
          for (int64_t k = 0; k < std::min(classes, line_ - c); ++k) sums[k] += totals[c + k];
        }
      }
    } else if (line_ >= kLongPlane) {
      for (int64_t c = begin; c < end; ++c) {
        const Real* const totals = folded(c, 1, kShortestPeriod);
        sums[c % classes] += std::accumulate(totals, totals + kShortestPeriod, Real{0});
      }
    } else {
      const int64_t lines =
          std::min(round_up(ceil_div(kShortestPeriod, line_), classes), end - begin);
      const Real* totals = folded(begin, end - begin, lines * line_);
      for (int64_t c = begin; c < begin + lines; ++c, totals += line_) {
        sums[c % classes] += std::accumulate(totals, totals + line_, Real{0});
      }
    }
  }

  const ScorePoolProblem& problem_;
  // A line is what lies together in memory: one position's channels, or one channel's positions.
  const bool by_position_;
  const int64_t lines_, line_;
};

}  // namespace

template <>
void solve(const ScorePoolProblem& problem) {
  if (problem.classes == 0) return;
  with_real(problem.element, [&](auto type) { ScorePool<decltype(type)>(problem).run(); });
}

}  // namespace roipool::cpu
