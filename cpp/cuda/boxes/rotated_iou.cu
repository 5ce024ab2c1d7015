// The IoU of rotated boxes.
#include "common/boxes/rotated_iou.h"
#include "cuda/runtime/launch.cuh"

namespace roipool::cuda {
namespace {

constexpr int kRows = 32;
constexpr int kColumns = 64;

// A block takes a tile of pairs, and each of its threads one column.
template <class Real>
__global__ void __launch_bounds__(kColumns)
    overlaps(const __grid_constant__ RotatedIouProblem problem) {
  __shared__ RotatedBox<Real> rows[kRows];

  const RotatedRule<Real> rule{};
  const int64_t down = ceil_div(problem.rows, kRows);
  const int64_t across = ceil_div(problem.columns, kColumns);
  const int64_t entry = blockIdx.x / across / down;
  const int64_t top = blockIdx.x / across % down * kRows;
  const int64_t column = blockIdx.x % across * kColumns + threadIdx.x;
  const int64_t height = lesser<int64_t>(kRows, problem.rows - top);
  const int64_t first_row = entry * problem.rows + top;
  if (threadIdx.x < height) {
    rows[threadIdx.x] =
        rule.box(static_cast<const Real*>(problem.a) + 5 * (first_row + threadIdx.x));
  }
  __syncthreads();
  if (column >= problem.columns) return;
  const auto own =
      rule.box(static_cast<const Real*>(problem.b) + 5 * (entry * problem.columns + column));
  for (int i = 0; i < height; ++i) {
    const Real most = rule.most_shared(rows[i], own);
    static_cast<Real*>(problem.iou)[(first_row + i) * problem.columns + column] =
        most > 0 ? rule.iou(rows[i], own, most) : 0;
  }
}

}  // namespace

template <>
void solve(const RotatedIouProblem& problem, Stream stream) {
  const int64_t tiles = ceil_div(problem.rows, kRows) * ceil_div(problem.columns, kColumns);
  with_real(problem.element, [&](auto type) {
    launch<overlaps<decltype(type)>>({problem.batch * tiles}, kColumns, stream, problem);
  });
}

}  // namespace roipool::cuda
