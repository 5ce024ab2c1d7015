#include "cpu/solve.h"

#include <algorithm>
#include <vector>

#include "cpu/boxes/rotated_iou.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {
namespace {

// A task is a square of pairs, large enough to repay computing its boxes' sines and cosines.
constexpr int64_t kSide = 256;

template <class Real>
void overlap_square(const RotatedIouProblem& problem, int64_t entry, int64_t top, int64_t left) {
  const RotatedRule<Real> rule{};
  const auto count = static_cast<int>(std::min(kSide, problem.columns - left));
  std::vector<BoxBlock<RotatedRule<Real>>> others(ceil_div(count, kBlockSize));
  const Real* const b = static_cast<const Real*>(problem.b) + 5 * (entry * problem.columns + left);
  for (int64_t i = 0; i < count; ++i)
    others[i / kBlockSize].put(i % kBlockSize, rule.box(b + 5 * i));
  for (int64_t i = top; i < std::min(top + kSide, problem.rows); ++i) {
    const int64_t row = entry * problem.rows + i;
    overlap_row_kernel<Real>()(rule.box(static_cast<const Real*>(problem.a) + 5 * row),
                               others.data(), count,
                               static_cast<Real*>(problem.iou) + row * problem.columns + left);
  }
}

}  // namespace

template <>
void solve(const RotatedIouProblem& problem) {
  const int64_t pairs = problem.batch * problem.rows * problem.columns;
  const Team team(5.0 * static_cast<double>(pairs));
  prepare_result(team, problem.iou, pairs * real_bytes(problem.element));
  const int64_t down = ceil_div(problem.rows, kSide);
  const int64_t across = ceil_div(problem.columns, kSide);
  team.run(problem.batch * down * across, [&](int64_t task, int /*thread*/) {
    with_real(problem.element, [&](auto type) {
      overlap_square<decltype(type)>(problem, task / across / down, task / across % down * kSide,
                                     task % across * kSide);
    });
  });
}

}  // namespace roipool::cpu
