// RoI Align of a few channels in bins that may be large, such as a mask's targets. Channels last.
//
// With a lane for each of so few channels, a large box would be left to a handful of threads. Here
// a block takes only part of one row of bins, and its threads lie along the map's width. The
// threads first add up each column of cells under that row of bins. Then each bin adds up the sums
// of its columns.
#include "cuda/sampling/align_rows.h"
#include "cuda/sampling/patch.cuh"

namespace roipool::cuda {
namespace {

constexpr int kFewChannels = 8;
constexpr int kThreads = kPatchBins * kFewChannels;
constexpr int kHeldSums = 1024;
constexpr int kLoadsInFlight = 8;

// The weighted sum of one column of cells. A cell with no weight is read but not used, so that a
// NaN in it reaches no bin.
template <class S, class Real>
__device__ __forceinline__ Real sum_down(const S* top, int64_t row_stride, const Real* weights,
                                         int rows) {
  using Source = Packet<S, 1>;
  Real sum = 0;
  for (int first = 0; first < rows; first += kLoadsInFlight) {
    typename Source::Words values[kLoadsInFlight];
    for (int k = 0; k < kLoadsInFlight; ++k) {
      values[k] = Source::load(top + min(first + k, rows - 1) * row_stride);
    }
    for (int k = 0; k < kLoadsInFlight; ++k) {
      const Real weight = weights[first + k];
      if (weight > 0) sum = fma(weight, Source::widen(values[k]).lanes[0], sum);
    }
  }
  return sum;
}

// The grid is (boxes, rows of bins, runs of kPatchBins bins). The map is of type S.
template <class T, class S>
__global__ void __launch_bounds__(kThreads)
    align_rows(const __grid_constant__ AlignProblem problem) {
  using Real = RealOf<T>;
  __shared__ Real row_weights[kThreads], column_sums[kHeldSums];

  const Regions& regions = problem.regions;
  const auto channels = static_cast<int>(regions.channels);
  const auto own = static_cast<int>(threadIdx.x);
  const auto bin_y = static_cast<int>(blockIdx.y);
  const auto first_x = static_cast<int>(blockIdx.z * kPatchBins);
  const int end_x = min(first_x + kPatchBins, regions.bins_x);
  const int bin_x = first_x + own / channels;

  const AlignBox<Real> box = align_box<Real>(problem, blockIdx.x);
  const AlignLevel& level = problem.levels[box.level];
  const int64_t row_stride = int64_t{level.map.width} * channels;
  const S* const image =
      static_cast<const S*>(level.data) + box.image * level.map.height * row_stride;
  const Range rows = box.y.cells(bin_y, bin_y + 1);
  const Range columns = box.x.cells(first_x, end_x);

  Real sum = fill_value<Real>(box.kind);
  for (int top = rows.begin; top < rows.end; top += kThreads) {
    row_weights[own] = 0;
    if (top + own < rows.end) {
      box.y.for_taps(bin_y, {top + own, top + own + 1},
                     [&](Tap<Real> tap) { row_weights[own] = tap.weight; });
    }
    __syncthreads();
    for (int left = columns.begin; left < columns.end; left += kHeldSums / channels) {
      const Range held{left, min(left + kHeldSums / channels, columns.end)};
      for (int i = own; i < held.size() * channels; i += kThreads) {
        column_sums[i] = sum_down(image + top * row_stride + left * channels + i, row_stride,
                                  row_weights, min(kThreads, rows.end - top));
      }
      __syncthreads();
      if (bin_x < end_x) {
        box.x.for_taps(bin_x, held, [&](Tap<Real> tap) {
          sum = fma(tap.weight, column_sums[(tap.cell - left) * channels + own % channels], sum);
        });
      }
      __syncthreads();
    }
  }
  if (bin_x >= end_x) return;
  const int64_t first_bin = blockIdx.x * regions.bins() + bin_y * regions.bins_x + first_x;
  static_cast<T*>(problem.pooled)[first_bin * channels + own] = cast<T>(sum);
}

Grid grid_of(const Regions& regions) {
  return {regions.boxes(), regions.bins_y, ceil_div(regions.bins_x, kPatchBins)};
}

}  // namespace

bool suits_rows(const AlignProblem& problem) {
  const Regions& regions = problem.regions;
  // Whether a box as large as a map would have more taps than the main kernel keeps.
  bool has_large_bins = false;
  for (int i = 0; i < problem.level_count; ++i) {
    has_large_bins |= problem.levels[i].map.height > kCachedTaps * regions.bins_y ||
                      problem.levels[i].map.width > kCachedTaps * regions.bins_x;
  }
  return has_large_bins && problem.sampling_ratio == 0 && regions.channels_last &&
         regions.channels > 0 && regions.channels <= kFewChannels && grid_of(regions).fits();
}

void enqueue_rows(const AlignProblem& problem, Stream stream) {
  with_elements(problem, [&](auto type, auto source) {
    launch<align_rows<decltype(type), decltype(source)>>(grid_of(problem.regions), kThreads, stream,
                                                         problem);
  });
}

}  // namespace roipool::cuda
