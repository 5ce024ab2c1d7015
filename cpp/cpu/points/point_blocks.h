// What the kernels over points share. They take a block of points in two steps: first its geometry,
// with vectors across the points, and then its cells, with vectors across the channels.
#pragma once

#include "cpu/points/points.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {

// For a Stencil of a vector of points.
template <class Scalar>
struct ManyPoints {
  using Real = Scalar;
  using Reals = Vector<Scalar>;
  using Integers = Vector<IntegerLike<Scalar>>;

  template <class To, class From>
  ROIPOOL_INLINE static To cast(From values) {
    return __builtin_convertvector(values, To);
  }
};

// Several whole rows, or a part of one row that is longer than a block.
struct PointBlock {
  int64_t first_row, step;
  int rows;
  int64_t first_point;  // within each row
  int row_points;       // of each row, in this block
  const int64_t* list;

  ROIPOOL_INLINE int size() const { return rows * row_points; }
  ROIPOOL_INLINE int64_t row(int i) const {
    return list != nullptr ? list[i] : first_row + i * step;
  }
};

template <class Body>
ROIPOOL_INLINE void for_blocks(const PointGeometry& geometry, const PointJob& job,
                               const Body& body) {
  const int64_t points = geometry.row_points();
  const int64_t rows = greater<int64_t>(kPointBlock / points, 1);
  for (int64_t row = 0; row < job.rows; row += rows) {
    for (int64_t first = 0; first < points; first += kPointBlock) {
      body(PointBlock{job.first_row + row * job.step, job.step,
                      static_cast<int>(lesser(rows, job.rows - row)), first,
                      static_cast<int>(lesser<int64_t>(kPointBlock, points - first)),
                      job.list != nullptr ? job.list + row : nullptr});
    }
  }
}

// A block's points, or their tangents, with an array for each field.
template <class Real>
class PointArrays {
 public:
  // Out of line, as every element type and width would otherwise have a copy.
  __attribute__((noinline)) void read(const PointGeometry& geometry, const PointBlock& block,
                                      const void* points, const void* weights) {
    const int runs = block.step == 1 ? 1 : block.rows;
    const int length = block.size() / runs;
    for (int run = 0; run < runs; ++run) {
      const int64_t first = block.row(run) * geometry.row_points() + block.first_point;
      copy_points(static_cast<const Real*>(points) + 2 * first, length, run * length);
      if (weights == nullptr) continue;
      for (int i = 0; i < length; ++i) {
        fields_[2][run * length + i] = static_cast<const Real*>(weights)[first + i];
      }
    }
    if (weights == nullptr) {
      for (int i = 0; i < block.size(); i += kLanes<Real>) {
        store(&fields_[2][i], Vector<Real>{} + 1);
      }
    }
    unrolled<3>([&](int field) { store(&fields_[field][block.size()], Vector<Real>{}); });
  }

  ROIPOOL_INLINE WeightedPoint<Vector<Real>> at(int i) const {
    return {load<Real>(&fields_[0][i]), load<Real>(&fields_[1][i]), load<Real>(&fields_[2][i])};
  }

 private:
  ROIPOOL_INLINE void copy_points(const Real* __restrict pairs, int count, int to) {
    for (int i = 0; i < count; ++i) {
      fields_[0][to + i] = pairs[2 * i];
      fields_[1][to + i] = pairs[2 * i + 1];
    }
  }

  alignas(64) Real fields_[3][kPointBlock + kLine<Real>];
};

// Calls body(index in the block, Stencil) for each vector of the block's points.
template <class Real, class Body>
ROIPOOL_INLINE void for_stencils(const PointGeometry& geometry, const LevelTable& table,
                                 const PointBlock& block, const PointArrays<Real>& points,
                                 const Body& body) {
  using Integer = IntegerLike<Real>;
  const int64_t phase = block.first_point % table.period;
  for (int i = 0; i < block.size(); i += kLanes<Real>) {
    const auto of = [&](auto type, const void* array) ROIPOOL_LAMBDA {
      return load<decltype(type)>(static_cast<const decltype(type)*>(array) + phase + i);
    };
    const auto& all = table.arrays;
    const PointLevel<Vector<Real>, Vector<Integer>> levels{
        of(Integer{}, all.first_cell), of(Integer{}, all.height), of(Integer{}, all.width),
        of(Real{}, all.scale_x), of(Real{}, all.scale_y)};
    body(i, Stencil<ManyPoints<Real>>(geometry, levels, points.at(i)));
  }
}

// The corners of a block's points.
template <class Real>
struct BlockCorners {
  alignas(64) IntegerLike<Real> cells[4][kPointBlock];
  alignas(64) Real weights[4][kPointBlock];

  ROIPOOL_INLINE void put(int corner, int i, const Corner<ManyPoints<Real>>& corners) {
    store(&cells[corner][i], corners.cell);
    store(&weights[corner][i], corners.weight);
  }
};

template <class Real>
__attribute__((noinline)) void find_corners(const PointsProblem& problem, const LevelTable& levels,
                                            const PointBlock& block, BlockCorners<Real>& corners) {
  using Corners = Corner<ManyPoints<Real>>;
  PointArrays<Real> points;
  points.read(problem, block, problem.points, problem.weights);
  if (problem.point_tangents == nullptr) {
    for_stencils(problem, levels, block, points, [&](int i, const auto& stencil) ROIPOOL_LAMBDA {
      unrolled<4>([&](int k) ROIPOOL_LAMBDA { corners.put(k, i, Corners::of_sum(stencil, k)); });
    });
    return;
  }
  PointArrays<Real> tangents;
  tangents.read(problem, block, problem.point_tangents, problem.weight_tangents);
  for_stencils(problem, levels, block, points, [&](int i, const auto& stencil) ROIPOOL_LAMBDA {
    unrolled<4>([&](int k) ROIPOOL_LAMBDA {
      corners.put(k, i, Corners::of_tangent(stencil, k, tangents.at(i)));
    });
  });
}

// One head's channels of each cell. Cell -1 is zeros, so that the border needs no branch, which the
// processor could not predict.
template <class T>
struct HeadCells {
  const T* first;
  int64_t stride;
  const T* zeros;

  ROIPOOL_INLINE const T* operator[](int64_t cell) const {
    std::uintptr_t address = reinterpret_cast<std::uintptr_t>(first) + cell * stride * sizeof(T);
    asm("" : "+r"(address));  // or the compiler would branch, to save working it out
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return cell < 0 ? zeros : reinterpret_cast<const T*>(address);
  }
};

template <class T>
ROIPOOL_INLINE T* zeros_in(Scratch& scratch, int64_t count) {
  T* const zeros = scratch.reserve<T>(count);
  memset(zeros, 0, count * sizeof(T));
  return zeros;
}

// N adjacent channels: a vector, or a number if N is 1.
template <class Real, int N>
using Channels = std::conditional_t<N == 1, Real, Vector<Real, N>>;

template <class Real, int N, class T>
ROIPOOL_INLINE Channels<Real, N> load_channels(const T* source) {
  if constexpr (N == 1) {
    return convert<Real>(*source);
  } else {
    return load<Real, N>(source);
  }
}

template <class V>
ROIPOOL_INLINE V add_product(V a, V b, V sum) {
  if constexpr (std::is_arithmetic_v<V>) {
    return a * b + sum;
  } else {
    return multiply_add(a, b, sum);
  }
}

// Where the `index`th vector of N channels starts. The last overlaps its neighbour, so that nothing
// past the channels is read.
template <int N>
ROIPOOL_INLINE int64_t start_of_vector(int64_t index, int64_t channels) {
  return lesser(index * N, channels - N);
}

// Calls body(value of the element type, Count<N>) with the widest vectors that the channels fill.
template <class Body>
void with_channel_vectors(const PointGeometry& geometry, const Body& body) {
  with_built_element(geometry.element, [&](auto type) {
    using Real = RealOf<decltype(type)>;
    constexpr int kNarrow = 16 / sizeof(Real);
    if (geometry.channels >= kLanes<Real>) return body(type, Count<kLanes<Real>>{});
    if (geometry.channels >= kNarrow) return body(type, Count<kNarrow>{});
    body(type, Count<1>{});
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
