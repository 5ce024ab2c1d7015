// Plans the passes over points. Those that only read are split by rows. The values' gradient is
// split by head and by band of cells: each job looks through all the points of its head, and adds
// those that fall in its band, in their order. So no split changes a bit.
#include "cpu/solve.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/planning/radix_sort.h"
#include "cpu/points/points.h"
#include "cpu/runtime/workspaces.h"

namespace roipool::cpu {
namespace {

// Calls body(LevelTable).
template <class Body>
void with_level_table(const PointGeometry& geometry, const Body& body) {
  with_real(geometry.element, [&](auto type) {
    using Real = decltype(type);
    const int64_t run = geometry.level_count == 1 ? 1 : std::max<int64_t>(geometry.level_points, 1);
    const int64_t period = geometry.level_count * run;
    PointLevel<std::vector<Real>, std::vector<IntegerLike<Real>>> table;
    for (int64_t i = 0; i < period + kPointBlock; ++i) {
      const auto level = geometry.level<Real>(static_cast<int32_t>(i % period / run));
      table.first_cell.push_back(level.first_cell);
      table.height.push_back(level.height);
      table.width.push_back(level.width);
      table.scale_x.push_back(level.scale_x);
      table.scale_y.push_back(level.scale_y);
    }
    body(LevelTable{{table.first_cell.data(), table.height.data(), table.width.data(),
                     table.scale_x.data(), table.scale_y.data()},
                    period});
  });
}

double nanoseconds_for(const PointGeometry& geometry) {
  return static_cast<double>(geometry.rows() * geometry.row_points()) *
         (4 + 0.2 * static_cast<double>(geometry.channels));
}

// Scattered points on a map that is larger than the cache are read faster from its top down, as
// neighbours then share their cells. Empty where that would not repay the sort, or where the sums,
// which are then written out of order, are no whole lines of the cache.
std::vector<int64_t> rows_from_the_top(const PointGeometry& geometry) {
  const int64_t cell_bytes = geometry.channels * element_bytes(geometry.element);
  if (geometry.heads * geometry.row_points() != 1 ||
      cell_bytes < tuning().cell_bytes_to_sort_points || cell_bytes % 64 != 0 ||
      geometry.cells * cell_bytes <= 2 * tuning().tile_bytes) {
    return {};
  }
  std::vector<uint16_t> tops(geometry.rows());
  std::vector<int64_t> all, rows(geometry.queries), spare;
  with_real(geometry.element, [&](auto type) {
    const auto* const points = static_cast<const decltype(type)*>(geometry.points);
    for (int64_t row = 0; row < geometry.rows(); ++row) {
      const double y = points[2 * row + 1] * geometry.levels[0].scale_y;
      tops[row] = static_cast<uint16_t>(lesser<double>(greater(0.0, y), UINT16_MAX));
    }
  });
  for (int64_t entry = 0; entry < geometry.batch; ++entry) {
    std::iota(rows.begin(), rows.end(), entry * geometry.queries);
    radix_sort(rows, spare, [&](int64_t row) { return tops[row]; });
    all.insert(all.end(), rows.begin(), rows.end());
  }
  return all;
}

bool reads_planes(const PointGeometry& geometry) {
  return geometry.row_points() == 1 && geometry.cell_stride() == 1 && geometry.cells >= 2;
}

// Calls body(job, workspace) for runs of rows. Each lies within one batch entry, unless the maps
// are planes. An `order` that is not empty lists each entry's rows.
template <class Body>
void for_runs_of_rows(const PointGeometry& geometry, const Team& team,
                      const std::vector<int64_t>& order, const Body& body) {
  // A run on planes starts without a plane in cache, so such runs are longer.
  const int runs_for_a_thread = reads_planes(geometry) ? 4 : 16;
  const int64_t parts = reads_planes(geometry) ? 1 : geometry.batch;
  const int64_t part_rows = geometry.rows() / parts;
  const int64_t length = ceil_div(geometry.rows(), team.size() * runs_for_a_thread);
  const int64_t runs = ceil_div(part_rows, length);
  const Workspaces spaces(team);
  with_level_table(geometry, [&](const LevelTable& levels) {
    team.run(parts * runs, [&](int64_t index, int thread) {
      const int64_t first = index % runs * length;
      const int64_t row = index / runs * part_rows + first;
      const int64_t count = std::min(length, part_rows - first);
      body(order.empty() ? PointJob{&levels, row, count, 1}
                         : PointJob{&levels, row, count, 0, &order[row]},
           spaces[thread]);
    });
  });
}

// A band's sums should stay in the second cache, but each further band costs a scan of the points.
int64_t cells_in_a_band(const PointGeometry& geometry, const Team& team) {
  const Tuning& limits = tuning();
  const int64_t bytes = geometry.cells * geometry.channels * real_bytes(geometry.element);
  const int64_t for_cache = std::min(std::max<int64_t>(bytes / limits.sum_bytes, 1),
                                     ceil_div(geometry.channels, limits.channels_for_a_scan));
  const int64_t for_memory = ceil_div(bytes, limits.most_point_sum_bytes);
  const int64_t for_threads = ceil_div(team.size(), geometry.batch * geometry.heads);
  return ceil_div(geometry.cells, std::max({for_cache, for_memory, for_threads}));
}

}  // namespace

template <>
void solve(const PointsProblem& problem) {
  const int64_t bytes = problem.rows() * problem.channels * element_bytes(problem.element);
  if (bytes == 0) return;
  if (problem.row_points() == 0) {
    std::memset(problem.sums, 0, bytes);
    return;
  }
  const KeepSubnormals exact_copies;
  const Team team(nanoseconds_for(problem));
  const bool bypass_cache = prepare_result(team, problem.sums, bytes);
  const auto kernel = reads_planes(problem)       ? sum_plane_points_kernel(problem.element)
                      : problem.row_points() == 1 ? sum_single_points_kernel(problem.element)
                                                  : sum_points_kernel(problem.element);
  for_runs_of_rows(
      problem, team, rows_from_the_top(problem),
      [&](const PointJob& job, Workspace& space) { kernel(problem, job, bypass_cache, space); });
}

template <>
void solve(const PointsSlopeAdjointProblem& problem) {
  const int64_t bytes = problem.rows() * problem.row_points() * real_bytes(problem.element);
  if (bytes == 0) return;
  const Team team(nanoseconds_for(problem));
  prepare_result(team, problem.point_gradient, 2 * bytes);
  prepare_result(team, problem.weight_gradient, bytes);
  const int64_t cell_bytes = problem.channels * real_bytes(problem.element);
  const bool is_narrow =
      problem.row_points() == 1 && cell_bytes > 0 && cell_bytes <= vector_bytes(problem.element);
  const auto kernel = reads_planes(problem) ? plane_point_gradients_kernel(problem.element)
                      : is_narrow           ? narrow_point_gradients_kernel(problem.element)
                                            : point_gradients_kernel(problem.element);
  for_runs_of_rows(problem, team, {},
                   [&](const PointJob& job, Workspace& space) { kernel(problem, job, space); });
}

template <>
void solve(const PointsAdjointProblem& problem) {
  const int64_t bytes = problem.value_count() * element_bytes(problem.element);
  if (bytes == 0) return;
  if (problem.rows() * problem.row_points() == 0) {
    std::memset(problem.gradient, 0, bytes);
    return;
  }
  const Team team(nanoseconds_for(problem) + 0.1 * static_cast<double>(bytes));
  const bool bypass_cache = prepare_result(team, problem.gradient, bytes);
  const int64_t band = cells_in_a_band(problem, team);
  const int64_t bands = ceil_div(problem.cells, band);
  const Workspaces spaces(team);
  with_level_table(problem, [&](const LevelTable& levels) {
    team.run(problem.batch * bands * problem.heads, [&](int64_t index, int thread) {
      const int64_t head = index % problem.heads;
      const int64_t first = index / problem.heads % bands * band;
      const int64_t entry = index / problem.heads / bands;
      const PointJob job{&levels, entry * problem.queries * problem.heads + head, problem.queries,
                         problem.heads};
      const Range cells{static_cast<int32_t>(first),
                        static_cast<int32_t>(std::min(first + band, problem.cells))};
      points_adjoint_kernel(problem.element)(problem, job, cells, bypass_cache, spaces[thread]);
    });
  });
}

}  // namespace roipool::cpu
