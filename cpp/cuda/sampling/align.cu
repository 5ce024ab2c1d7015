// RoI Align, channels last. A block takes one box, a patch of its bins and a slab of channels.
//
// Bins are separable: a cell's weight is its row's weight times its column's. A tap is one such row
// or column, with its weight. The block's first warp lists the patch's taps in shared memory. Then
// each thread sums bins of one column of the patch, for one packet of channels.
#include "cuda/sampling/align_rows.h"
#include "cuda/sampling/by_element.cuh"
#include "cuda/sampling/patch.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 224;  // a warp for each of 7 columns of bins
constexpr int kBlocksPerProcessor = 4;

template <class T, class S>
constexpr uint32_t kWidening = std::is_same_v<T, S> ? 1 : sizeof(T);

// One thread's work: a column of bins, or every `step`th bin of the column, for one packet of
// channels. The map is of type S, and `cell_bytes` is the size of one of the map's cells.
template <class T, class S, int N>
struct BinColumn {
  using Real = RealOf<T>;
  using Source = Packet<S, N>;
  using Sums = Packet<Real, N>;

  const S* origin;
  T* pooled;  // the column's top bin
  uint32_t cell_bytes, bins_x;
  int x, first, step, height;

  __device__ __forceinline__ void store(int y, const Sums& sums) const {
    sums.template as<T>().store(advance(pooled, y * bins_x, cell_bytes * kWidening<T, S>));
  }

  // Sums bins that have exactly kTaps taps across, and holds those taps in registers. Two rows of
  // cells are loaded before either is used.
  template <int kTaps>
  __device__ __forceinline__ void sum_narrow(const PatchTaps<Real>& down,
                                             const PatchTaps<Real>& across) const {
    const S* columns[kTaps];
    Real weights[kTaps];
    for (int k = 0; k < kTaps; ++k) {
      columns[k] = advance(origin, across.cells[x][k], cell_bytes);
      weights[k] = across.weights[x][k];
    }
#pragma unroll 1
    for (int y = first; y < height; y += step) {
      auto sums = Sums::of(0);
      const auto add_rows = [&](int i, auto constant) {
        constexpr int kRows = decltype(constant)::value;
        typename Source::Words values[kRows][kTaps];
        for (int r = 0; r < kRows; ++r) {
          for (int k = 0; k < kTaps; ++k) {
            values[r][k] = Source::load(advance(columns[k], down.cells[y][i + r], cell_bytes));
          }
        }
        for (int r = 0; r < kRows; ++r) {
          for (int k = 0; k < kTaps; ++k) {
            sums.add(down.weights[y][i + r] * weights[k], Source::widen(values[r][k]));
          }
        }
      };
      const int rows = down.counts[y];
      int i = 0;
#pragma unroll 1
      for (; i + 2 <= rows; i += 2) add_rows(i, std::integral_constant<int, 2>{});
      if (i < rows) add_rows(i, std::integral_constant<int, 1>{});
      store(y, sums);
    }
  }

  __device__ __forceinline__ void sum_wide(const PatchTaps<Real>& down,
                                           const PatchTaps<Real>& across, Real fill) const {
#pragma unroll 1
    for (int y = first; y < height; y += step) {
      auto sums = Sums::of(fill);
#pragma unroll 1
      for (int i = 0; i < down.counts[y]; ++i) {
        const S* const row = advance(origin, down.cells[y][i], cell_bytes);
#pragma unroll 4
        for (int k = 0; k < across.counts[x]; ++k) {
          sums.add(down.weights[y][i] * across.weights[x][k],
                   Source::widen(Source::load(advance(row, across.cells[x][k], cell_bytes))));
        }
      }
      store(y, sums);
    }
  }
};

// Sums a column without the listed taps, for patches where a bin has more taps than shared memory
// holds.
template <class T, class S, int N>
ROIPOOL_COLD void sum_uncached(const AlignProblem& problem, BinColumn<T, S, N> column, int top,
                               int left) {
  using Real = RealOf<T>;
  using Source = Packet<S, N>;
  const AlignBox<Real> box = align_box<Real>(problem, blockIdx.x);
  for (int y = column.first; y < column.height; y += column.step) {
    auto sums = Packet<Real, N>::of(0);
    const Window whole = problem.levels[box.level].map.whole();
    box.for_cells(top + y, left + column.x, whole, [&](int32_t row, int32_t x, Real weight) {
      const int32_t cell = row * box.x.length + x;
      sums.add(weight,
               Source::widen(Source::load(advance(column.origin, cell, column.cell_bytes))));
    });
    column.store(y, sums);
  }
}

// The grid is (boxes, slabs, patches): neighbouring blocks read the same slab, which stays in L2.
template <class T, class S, int N>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    align(const __grid_constant__ AlignProblem problem, int lane_bits, uint32_t cell_bytes) {
  using Real = RealOf<T>;
  __shared__ PatchTaps<Real> taps[2];
  __shared__ const S* image;
  __shared__ Real fill;

  const Regions& regions = problem.regions;
  const Patch patch = Patch::at(regions, blockIdx.z);

  bool overflows = false;
  if (threadIdx.x < 32) {
    const AlignBox<Real> box = align_box<Real>(problem, blockIdx.x);
    overflows = list_taps(box, patch, taps);
    if (threadIdx.x == 0) {
      const AlignLevel& level = problem.levels[box.level];
      image = static_cast<const S*>(level.data) + box.image * level.map.cells() * regions.channels;
      fill = fill_value<Real>(box.kind);
    }
  }
  overflows = __syncthreads_or(overflows);

  const uint32_t channel = ((blockIdx.y << lane_bits) + (threadIdx.x & ((1 << lane_bits) - 1))) * N;
  if (channel >= regions.channels) return;
  T* const pooled =
      static_cast<T*>(problem.pooled) + blockIdx.x * regions.bins() * regions.channels + channel;
  const int slots = kThreads >> lane_bits;
  const int step = slots >= 2 * patch.width ? slots / patch.width : 1;
  const auto for_columns = [&](const auto& body) {
#pragma unroll 1
    for (auto item = static_cast<int>(threadIdx.x >> lane_bits); item < patch.width * step;
         item += slots) {
      const int first = step == 1 ? 0 : item / patch.width;
      const int x = item - first * patch.width;
      body(BinColumn<T, S, N>{image + channel,
                              advance(pooled, patch.top * regions.bins_x + patch.left + x,
                                      cell_bytes * kWidening<T, S>),
                              cell_bytes, static_cast<uint32_t>(regions.bins_x), x, first, step,
                              patch.height});
    }
  };
  if (overflows)
    return for_columns([&](auto column) { sum_uncached(problem, column, patch.top, patch.left); });
  for_columns([&](auto column) {
    switch (taps[1].counts[column.x]) {
      case 2:
        return column.template sum_narrow<2>(taps[0], taps[1]);
      case 3:
        return column.template sum_narrow<3>(taps[0], taps[1]);
      case 4:
        return column.template sum_narrow<4>(taps[0], taps[1]);
      default:
        return column.sum_wide(taps[0], taps[1], fill);
    }
  });
}

template <class T, class S, int N>
void launch_align(const AlignProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  const int bits = lane_bits(regions.channels / N);
  const Grid grid{regions.boxes(), ceil_div(regions.channels / N, 1 << bits),
                  Patch::count(regions)};
  if (!regions.channels_last || !grid.fits())
    return launch_over_pooled<AlignElement>(problem, stream);
  launch<align<T, S, N>>(grid, kThreads, stream, problem, bits,
                         static_cast<uint32_t>(regions.channels * sizeof(S)));
}

}  // namespace

template <>
void solve(const AlignProblem& problem, Stream stream) {
  if (suits_rows(problem)) return enqueue_rows(problem, stream);
  with_packets(problem, [&](auto type, auto source, auto lanes) {
    launch_align<decltype(type), decltype(source), decltype(lanes)::value>(problem, stream);
  });
}

}  // namespace roipool::cuda
