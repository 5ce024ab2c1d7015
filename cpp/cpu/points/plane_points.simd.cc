// Single points on planes, which are maps of one channel: the sums, and the points' gradients.
//
// A block's corner values are first copied side by side, so that vectors can run across the points.
// The left and the right corner of a point are adjacent in a plane, and are copied as one pair.
// A job may run on through several batch entries, as small planes have few points each.
#include "cpu/points/block_products.h"
#include "cpu/points/single_points.h"
#include "cpu/runtime/tuning.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// The even lanes of two vectors if `First` is 0, and the odd lanes if it is 1.
template <int First, class V, int... Lane>
ROIPOOL_INLINE V every_other(V a, V b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return shuffle<(2 * Lane + First)...>(a, b);
}

template <class T>
class Planes {
 public:
  using Real = RealOf<T>;
  using Index = IntegerLike<Real>;

  // Points that read most of a plane wait less if its lines are fetched in order. So while one
  // plane's points are read, each point fetches its share of the next plane.
  Planes(const PointGeometry& geometry, const void* values, const PointJob& job)
      : geometry_(geometry), values_(static_cast<const T*>(values)) {
    if (2 * geometry.cells > geometry.queries * kLine<T> ||
        2 * geometry.cells * static_cast<int64_t>(sizeof(T)) > tuning().still_tile_bytes) {
      return;
    }
    fetched_for_a_point_ = ceil_div(geometry.cells, geometry.queries);
    prefetch<Cache::kSecond>(values_ + job.first_row / geometry.queries * geometry.cells,
                             geometry.cells);
  }

  // A corner whose cell is -1 gets 0.
  ROIPOOL_INLINE void read(const PointBlock& block, const Index (&cells)[4][kPointBlock],
                           Real (&values)[4][kPointBlock]) {
    const auto last_pair = Vector<Index>{} + static_cast<Index>(geometry_.cells - 2);
    for_vectors(block, [&](int row, int i) ROIPOOL_LAMBDA {
      const auto left =
          greater(load<Index>(&cells[2 * row][i]), load<Index>(&cells[2 * row + 1][i]) - 1);
      store(&lefts_[row][i], lesser(greater(left, Vector<Index>{}), last_pair));
    });
    copy_pairs(block);
    for_vectors(block, [&](int row, int i) ROIPOOL_LAMBDA {
      const Vector<Real> halves[2]{load<Real>(&pairs_[row][2 * i]),
                                   load<Real>(&pairs_[row][2 * i + N])};
      const auto left = load<Index>(&lefts_[row][i]);
      unrolled<2>([&](int column) ROIPOOL_LAMBDA {
        const auto cell = load<Index>(&cells[2 * row + column][i]);
        const auto value = cell == left ? every_other<0>(halves[0], halves[1], kAll)
                                        : every_other<1>(halves[0], halves[1], kAll);
        store(&values[2 * row + column][i], cell < 0 ? Vector<Real>{} : value);
      });
    });
  }

 private:
  static constexpr int N = kLanes<Real>;
  static constexpr auto kAll = std::make_integer_sequence<int, N>{};

  // Calls body(upper or lower pair, first point) for each vector of the block's points.
  template <class Body>
  ROIPOOL_INLINE static void for_vectors(const PointBlock& block, const Body& body) {
    for (int i = 0; i < block.rows; i += N)
      unrolled<2>([&](int row) ROIPOOL_LAMBDA { body(row, i); });
  }

  ROIPOOL_INLINE void copy_pairs(const PointBlock& block) {
    int64_t entry = block.first_row / geometry_.queries;
    for (int64_t i = 0; i < block.rows; ++entry) {
      const T* const plane = values_ + entry * geometry_.cells;
      const int64_t end =
          lesser<int64_t>(block.rows, (entry + 1) * geometry_.queries - block.first_row);
      const int64_t step = entry + 1 < geometry_.batch ? fetched_for_a_point_ : 0;
      const T* ahead = step == 0 ? plane
                                 : plane + geometry_.cells +
                                       (block.first_row + i - entry * geometry_.queries) * step;
      for (; i < end; ++i, ahead += step) {
        prefetch<Cache::kSecond>(ahead);
        unrolled<2>([&](int row) ROIPOOL_LAMBDA {
          memcpy(&pairs_[row][2 * i], plane + lefts_[row][i], 2 * sizeof(T));
        });
        asm volatile("");  // or GCC would build vectors lane by lane, which is slower
      }
    }
  }

  alignas(64) Index lefts_[2][kPointBlock];
  alignas(64) T pairs_[2][2 * kPointBlock] = {};
  const PointGeometry& geometry_;
  const T* values_;
  int64_t fetched_for_a_point_ = 0;  // in cells
};

template <class T>
void sum_rows(const PointsProblem& problem, const PointJob& job, bool bypass_cache) {
  using Real = RealOf<T>;
  Planes<T> planes(problem, problem.values, job);
  BlockCorners<Real> corners;
  alignas(64) Real values[4][kPointBlock];
  for_blocks(problem, job, [&](const PointBlock& block) {
    find_corners(problem, *job.levels, block, corners);
    planes.read(block, corners.cells, values);
    for (int i = 0; i < block.rows; i += kLanes<Real>) {
      store(&values[0][i],
            weighted_sum([&](int k) ROIPOOL_LAMBDA { return load<Real>(&corners.weights[k][i]); },
                         [&](int k) ROIPOOL_LAMBDA { return load<Real>(&values[k][i]); }));
    }
    store_run(values[0], block.rows, static_cast<T*>(problem.sums) + block.first_row, bypass_cache);
  });
  finish_streams();
}

template <class T>
void gradients_of_rows(const PointsSlopeAdjointProblem& problem, const PointJob& job) {
  using Real = RealOf<T>;
  Planes<T> planes(problem, problem.values, job);
  BlockProducts<Real> found;
  alignas(64) Real cotangent[kPointBlock] = {};
  for_blocks(problem, job, [&](const PointBlock& block) {
    found.find_cells(problem, *job.levels, block);
    planes.read(block, found.cells, found.products);
    widen_run(static_cast<const T*>(problem.cotangent) + block.first_row, block.rows, cotangent);
    for (Real* const products : found.products) {
      for (int i = 0; i < block.rows; i += kLanes<Real>) {
        store(products + i, load<Real>(products + i) * load<Real>(cotangent + i));
      }
    }
    found.write_gradients(problem, *job.levels, block);
  });
}

}  // namespace

void sum_plane_points(const PointsProblem& problem, const PointJob& job, bool bypass_cache,
                      Workspace& /*space*/) {
  with_built_element(problem.element,
                     [&](auto type) { sum_rows<decltype(type)>(problem, job, bypass_cache); });
}

void plane_point_gradients(const PointsSlopeAdjointProblem& problem, const PointJob& job,
                           Workspace& /*space*/) {
  with_built_element(problem.element,
                     [&](auto type) { gradients_of_rows<decltype(type)>(problem, job); });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
