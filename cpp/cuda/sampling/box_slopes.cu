// The derivatives in the boxes of rotated and of position-sensitive RoI Align, channels last.
//
// For the tangent, a thread takes one element of the result. For the adjoint, some lanes of a warp
// take one bin, and write the bin's share of its box's gradient. A second kernel then adds up each
// box's shares, in an order that the shapes alone decide.
#include "common/sampling/rotated_slopes.h"
#include "cuda/runtime/bin_place.cuh"
#include "cuda/sampling/shares.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 128;
// A lane keeps the cotangents of this many channels, which share the work on a bin's geometry.
constexpr int kLaneChannels = 8;

// The cells of a box's image, as one bin reads them.
template <class S>
struct BinCells {
  const S* first;
  int64_t depth, cell_stride;
  int32_t width;

  template <class Box>
  __device__ BinCells(const AlignProblem& problem, const Box& box, int32_t bin)
      : depth(problem.regions.depth),
        cell_stride(problem.regions.channels * depth),
        width(problem.levels[box.level].map.width) {
    const AlignLevel& level = problem.levels[box.level];
    first = static_cast<const S*>(level.data) + box.image * level.map.cells() * cell_stride +
            (depth > 1 ? bin : 0);
  }

  __device__ RealOf<S> at(int32_t y, int32_t x, int64_t channel) const {
    return cast<RealOf<S>>(first[(y * width + x) * cell_stride + channel * depth]);
  }
};

template <class Sloping, class T, class S>
struct ElementTangent : SlopeProblem {
  __device__ void operator()(int64_t index) const {
    using Real = RealOf<T>;
    const BinPlace at(regions, index);
    const auto box = Sloping::template box<Real>(*this, at.box);
    const BinCells<S> cells(*this, box, at.bin);
    Real tangent[Sloping::kNumbers];
    for (int i = 0; i < Sloping::kNumbers; ++i) {
      tangent[i] = static_cast<const Real*>(corners)[Sloping::kNumbers * at.box + i];
    }
    Real sum = 0;
    Sloping::for_slopes(box, at.y, at.x, levels[box.level].map.whole(),
                        [&](int32_t y, int32_t x, const auto& slopes) {
                          const Real weight = slopes.weight_tangent(tangent);
                          if (weight != 0) sum = fma(weight, cells.at(y, x, at.channel), sum);
                        });
    static_cast<T*>(pooled)[index] = cast<T>(sum);
  }
};

// Adds one lane's channels of a bin to `sums`: the channel `lane`, and every `lanes`th after it.
template <class Sloping, class T, class S>
__device__ __forceinline__ void add_lane(const SlopeProblem& problem, int64_t box_and_bin, int lane,
                                         int lanes, RealOf<T> (&sums)[Sloping::kNumbers]) {
  using Real = RealOf<T>;
  const Regions& regions = problem.regions;
  const auto bin = static_cast<int32_t>(box_and_bin % regions.bins());
  const auto box = Sloping::template box<Real>(problem, box_and_bin / regions.bins());
  const BinCells<S> cells(problem, box, bin);
  const T* const cotangent = static_cast<const T*>(problem.pooled) + box_and_bin * regions.channels;
  const auto channels = static_cast<int32_t>(regions.channels);
  for (int32_t first = lane; first < channels; first += kLaneChannels * lanes) {
    Real factors[kLaneChannels];
    for (int k = 0; k < kLaneChannels; ++k) {
      factors[k] = first + k * lanes < channels ? cast<Real>(cotangent[first + k * lanes]) : 0;
    }
    const auto add_cell = [&](int32_t y, int32_t x, const auto& slopes) {
      Real product = 0;
      for (int k = 0; k < kLaneChannels; ++k) {
        const int32_t channel = first + k * lanes;
        product = fma(factors[k], channel < channels ? cells.at(y, x, channel) : 0, product);
      }
      for (int i = 0; i < Sloping::kNumbers; ++i) {
        if (slopes.by[i] != 0) sums[i] = fma(slopes.by[i], product, sums[i]);
      }
    };
    Sloping::for_slopes(box, bin / regions.bins_x, bin % regions.bins_x,
                        problem.levels[box.level].map.whole(), add_cell);
  }
}

// `shares` is [boxes, bins, numbers]. A bin has 2^lane_bits lanes.
template <class Sloping, class T, class S>
__global__ void __launch_bounds__(kThreads)
    shares_of_bins(const __grid_constant__ SlopeProblem problem, int lane_bits, RealOf<T>* shares) {
  const int64_t bin = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> lane_bits;
  const int lanes = 1 << lane_bits;
  const auto lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const bool is_bin = bin < problem.regions.boxes() * problem.regions.bins();
  RealOf<T> sums[Sloping::kNumbers] = {};
  if (is_bin) add_lane<Sloping, T, S>(problem, bin, lane, lanes, sums);
  for (int i = 0; i < Sloping::kNumbers; ++i) {
    for (int distance = 1; distance < lanes; distance *= 2) {
      sums[i] += __shfl_xor_sync(kWholeWarp, sums[i], distance);
    }
    if (is_bin && lane == 0) shares[bin * Sloping::kNumbers + i] = sums[i];
  }
}

// Calls `body` with a value of the result's type, and one of the maps' type.
template <class Sloping, class Body>
void with_types(const SlopeProblem& problem, const Body& body) {
  require_channels_last(problem.regions);
  if constexpr (std::is_same_v<Sloping, RotatedSlopes>) {
    with_elements(problem, body);
  } else {
    with_element(problem.regions.element, [&](auto type) { body(type, type); });
  }
}

template <class Sloping>
void enqueue_pass(const BoxSlopeProblem<Sloping>& problem, Stream stream) {
  with_types<Sloping>(problem, [&](auto type, auto source) {
    launch_over(problem.regions.size(), stream,
                ElementTangent<Sloping, decltype(type), decltype(source)>{problem});
  });
}

template <class Sloping>
void enqueue_pass(const BoxSlopeAdjointProblem<Sloping>& problem, Stream stream) {
  const Regions& regions = problem.regions;
  if (problem.shares.size / (Sloping::kNumbers * real_bytes(regions.element)) <
      regions.rois * regions.bins()) {
    throw std::invalid_argument("the workspace is too small");
  }
  // Where each bin has channels of its own, a bin's channels are not adjacent in a cell. More lanes
  // would then only repeat the geometry.
  const int bits =
      lane_bits(regions.depth > 1 ? ceil_div(regions.channels, kLaneChannels) : regions.channels);
  with_types<Sloping>(problem, [&](auto type, auto source) {
    using Real = RealOf<decltype(type)>;
    auto* const shares = static_cast<Real*>(problem.shares.data);
    launch<shares_of_bins<Sloping, decltype(type), decltype(source)>>(
        {ceil_div(regions.boxes() * regions.bins() << bits, kThreads)}, kThreads, stream,
        SlopeProblem{problem}, bits, shares);
    add_up_shares(shares, regions.boxes(), regions.bins(), Sloping::kNumbers,
                  static_cast<Real*>(problem.corners), stream);
  });
}

}  // namespace

template <>
void solve(const BoxSlopeProblem<RotatedSlopes>& problem, Stream stream) {
  enqueue_pass(problem, stream);
}

template <>
void solve(const BoxSlopeAdjointProblem<RotatedSlopes>& problem, Stream stream) {
  enqueue_pass(problem, stream);
}

template <>
void solve(const BoxSlopeProblem<Slopes>& problem, Stream stream) {
  enqueue_pass(problem, stream);
}

template <>
void solve(const BoxSlopeAdjointProblem<Slopes>& problem, Stream stream) {
  enqueue_pass(problem, stream);
}

}  // namespace roipool::cuda
