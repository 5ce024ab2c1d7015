// Deformable convolution is a product of the weights with "columns": for each pixel, the channels
// that each of its taps reads. All columns together are many times the size of the features. So a
// task samples only the columns of a panel of pixels, and multiplies them while they are in cache.
// Each number of the result adds its products in one order, whatever the panels and the threads.
#include "cpu/solve.h"

#include <algorithm>

#include "cpu/points/convolution.h"
#include "cpu/runtime/workspaces.h"

namespace roipool::cpu {

template <>
void solve(const ConvolutionProblem& problem) {
  const int64_t size = problem.batch * problem.pixels() * problem.outputs;
  if (size == 0) return;
  const int64_t depth = problem.depth();
  const int64_t width = round_up(problem.outputs, vector_bytes(Element::kFloat32) / 4);
  const Team team(static_cast<double>(problem.batch * problem.pixels()) *
                  static_cast<double>(depth) * (0.2 + 0.02 * static_cast<double>(width)));
  const bool bypass_cache = prepare_result(team, problem.result, 4 * size);
  const Workspaces spaces(team);
  auto* const packed = spaces[0].transposed.reserve<float>(depth * width);

  // Entries that follow each other and share their weights are convolved together.
  for (int64_t first = 0, end = 0; first < problem.batch; first = end) {
    const int64_t own = problem.weight_sharing.entry_for(first);
    while (end < problem.batch && problem.weight_sharing.entry_for(end) == own) ++end;
    const int64_t rows = ceil_div(depth, team.size());
    team.run(ceil_div(depth, rows), [&](int64_t part, int /*thread*/) {
      pack_weights_kernel(Element::kFloat32)(
          problem, problem.weights + own * depth * problem.outputs, part * rows,
          std::min((part + 1) * rows, depth), packed);
    });
    const int64_t for_threads = ceil_div(tuning().jobs_per_thread * team.size(), end - first);
    const int64_t length =
        round_up(ceil_div(problem.pixels(),
                          std::max(for_threads, ceil_div(problem.pixels(), tuning().panel_pixels))),
                 kProductRows);
    const int64_t panels = ceil_div(problem.pixels(), length);
    team.run((end - first) * panels, [&](int64_t index, int thread) {
      const int64_t pixel = index % panels * length;
      const Panel panel{first + index / panels, pixel, std::min(length, problem.pixels() - pixel)};
      convolve_panel_kernel(Element::kFloat32)(problem, packed, panel, bypass_cache,
                                               spaces[thread]);
    });
  }
}

}  // namespace roipool::cpu
