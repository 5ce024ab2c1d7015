// The passes over points that only read the values: the sums, their tangents, and the gradients of
// points and weights. A row's threads divide the row's channels among them, and each thread works
// out the geometry of the row's points for itself.
#include "cuda/points/point_rows.cuh"

namespace roipool::cuda {
namespace {

// Reads a packet of a cell's channels. Cell -1 reads as zeros.
template <int N, class T, class Cell>
__device__ __forceinline__ Packet<RealOf<T>, N> read_cell(const T* first, Cell cell,
                                                          int64_t stride) {
  using Stored = Packet<T, N>;
  return Stored::widen(cell < 0 ? typename Stored::Words{} : Stored::load(first + cell * stride));
}

template <class T, int N>
struct SumPoints {
  using Real = RealOf<T>;
  PointsProblem problem;

  __device__ void operator()(int64_t packet) const {
    using Read = Corner<OnePoint<Real>>;
    const int64_t row = packet / (problem.channels / N);
    const T* const values = static_cast<const T*>(problem.values) +
                            (problem.first_head(row) - row) * problem.channels + packet * N;
    auto sum = Packet<Real, N>::of(problem.row_points() == 0 ? Real{0} : -Real{0});
    for_stencils<Real>(problem, row, [&](int64_t index, const auto& stencil) {
      Read corners[4];
      if (problem.point_tangents == nullptr) {
        for (int k = 0; k < 4; ++k) corners[k] = Read::of_sum(stencil, k);
      } else {
        const auto tangent = point_at<Real>(problem.point_tangents, problem.weight_tangents, index);
        for (int k = 0; k < 4; ++k) corners[k] = Read::of_tangent(stencil, k, tangent);
      }
      for (const Read& corner : corners) {
        sum.add(corner.weight, read_cell<N>(values, corner.cell, problem.cell_stride()));
      }
    });
    sum.template as<T>().store(static_cast<T*>(problem.sums) + packet * N);
  }
};

template <class T, int N>
__global__ void __launch_bounds__(kPointThreads)
    point_gradients(const __grid_constant__ PointsSlopeAdjointProblem problem, int bits) {
  using Real = RealOf<T>;
  const RowThread thread(problem, bits);
  const T* const values =
      static_cast<const T*>(problem.values) + problem.first_head(thread.row) * problem.channels;
  const T* const cotangent =
      static_cast<const T*>(problem.cotangent) + thread.row * problem.channels;
  const auto channels = static_cast<int>(problem.channels);
  for_stencils<Real>(problem, thread.row, [&](int64_t index, const auto& stencil) {
    Real products[4] = {};
    ROIPOOL_NO_UNROLL
    for (int c = thread.lane * N; c < channels; c += thread.lanes * N) {
      const auto factors = Packet<T, N>::widen(Packet<T, N>::load(cotangent + c));
      for (int k = 0; k < 4; ++k) {
        const auto cell = read_cell<N>(values + c, stencil.cell(k), problem.cell_stride());
        for (int i = 0; i < N; ++i) products[k] = fma(factors.lanes[i], cell.lanes[i], products[k]);
      }
    }
    for (Real& product : products) {
      product = thread.over_row(product, [](Real a, Real b) { return a + b; });
    }
    if (thread.lane != 0 || !thread.is_live) return;
    const WeightedPoint<Real> gradient = stencil.gradient(products);
    static_cast<Real*>(problem.point_gradient)[2 * index] = gradient.x;
    static_cast<Real*>(problem.point_gradient)[2 * index + 1] = gradient.y;
    static_cast<Real*>(problem.weight_gradient)[index] = gradient.weight;
  });
}

}  // namespace

template <>
void solve(const PointsProblem& problem, Stream stream) {
  if (!stream.only_loads && problem.weights == nullptr &&
      problem.rows() * problem.row_points() != 0) {
    throw std::invalid_argument("the weights may not be left out on CUDA");
  }
  with_packets(problem, problem.values, problem.sums, [&](auto type, auto lanes) {
    constexpr int N = decltype(lanes)::value;
    launch_over(problem.rows() * (problem.channels / N), stream,
                SumPoints<decltype(type), N>{problem});
  });
}

template <>
void solve(const PointsSlopeAdjointProblem& problem, Stream stream) {
  with_packets(problem, problem.values, problem.cotangent, [&](auto type, auto lanes) {
    constexpr int N = decltype(lanes)::value;
    const int bits = lane_bits(problem.channels / N);
    launch<point_gradients<decltype(type), N>>(RowThread::grid(problem, bits), kPointThreads,
                                               stream, problem, bits);
  });
}

}  // namespace roipool::cuda
