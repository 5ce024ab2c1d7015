#include "cuda/bin_blocks.h"
#include "cuda/operators.h"

namespace roipool::cuda {
namespace {

constexpr int kCachedTaps = 16;

// The taps of a block's bins along one axis, in shared memory.
template <class Real>
struct AxisTaps {
  AlignAxis<Real> axis;
  int32_t counts[kBlockBins];
  Tap<Real> taps[kCachedTaps][kBlockBins];

  ROIPOOL_DEVICE void fill(const AlignAxis<Real>& geometry, Range bins, int32_t index) {
    if (index >= bins.size()) return;
    if (index == 0) axis = geometry;
    int32_t count = 0;
    geometry.for_taps(bins.begin + index, [&](Tap<Real> tap) {
      if (count < kCachedTaps) taps[count][index] = tap;
      ++count;
    });
    counts[index] = count;
  }
};

template <class T, int N>
struct AlignKernel : RegionKernel<AlignProblem, N> {
  using Real = RealOf<T>;

  struct Shared {
    AxisTaps<Real> y, x;
    BoxKind kind;
    int32_t level;
    int64_t image;
  };

  // Calls body(item, for_cells), where for_cells(visit) calls visit(offset in the level, weight).
  template <class Body>
  ROIPOOL_DEVICE void for_items(const Block& block, Shared& shared, const Body& body) const {
    const AlignProblem& problem = this->problem;
    const BinBlock<N> bins = this->blocks[block.index];
    block.each([&](int thread) {
      if (thread >= 2 * kBlockBins) return;
      const AlignBox<Real> box = align_box<Real>(problem, bins.box);
      const bool is_y = thread < kBlockBins;
      (is_y ? shared.y : shared.x)
          .fill(is_y ? box.y : box.x, is_y ? bins.y : bins.x, thread % kBlockBins);
      if (thread != 0) return;
      shared.kind = box.kind;
      shared.level = box.level;
      shared.image = box.image;
    });
    block.each([&](int thread) {
      const MapShape map = problem.levels[shared.level].map;
      const int64_t stride = problem.regions.strides(map.cells()).cell;
      bins.for_items(problem.regions, thread, [&](const Item& item) {
        const int64_t origin = problem.regions.offset(shared.image, map.cells(), item.channel);
        body(item, [&](const auto& visit) {
          for_tap_pairs(shared, bins, item, [&](Tap<Real> y, Tap<Real> x) {
            visit(origin + (y.cell * map.width + x.cell) * stride, y.weight * x.weight);
          });
        });
      });
    });
  }

  template <class Visit>
  ROIPOOL_DEVICE static void for_tap_pairs(const Shared& shared, const BinBlock<N>& bins,
                                           const Item& item, const Visit& visit) {
    const int32_t rows = shared.y.counts[item.y];
    const int32_t columns = shared.x.counts[item.x];
    if (rows <= kCachedTaps && columns <= kCachedTaps) {
      for (int32_t i = 0; i < rows; ++i) {
        const Tap<Real> y = shared.y.taps[i][item.y];
        for (int32_t j = 0; j < columns; ++j) visit(y, shared.x.taps[j][item.x]);
      }
    } else {
      shared.y.axis.for_taps(bins.y.begin + item.y, [&](Tap<Real> y) {
        shared.x.axis.for_taps(bins.x.begin + item.x, [&](Tap<Real> x) { visit(y, x); });
      });
    }
  }
};

template <class T, int N>
struct Align : AlignKernel<T, N> {
  using Real = RealOf<T>;

  ROIPOOL_DEVICE void run(const Block& block, typename Align::Shared& shared) const {
    this->for_items(block, shared, [&](const Item& item, const auto& for_cells) {
      const void* const features = this->problem.levels[shared.level].data;
      auto sums = Packet<Real, N>::of(fill_value<Real>(shared.kind));
      for_cells([&](int64_t offset, Real weight) {
        const auto values = Packet<T, N>::load(features, offset).template as<Real>();
        for (int i = 0; i < N; ++i)
          sums.lanes[i] = std::fma(weight, values.lanes[i], sums.lanes[i]);
      });
      sums.template as<T>().store(this->problem.pooled, item.offset);
    });
  }
};

template <class T, int N>
struct AlignAdjoint : AlignKernel<T, N> {
  using Real = RealOf<T>;

  ROIPOOL_DEVICE void run(const Block& block, typename AlignAdjoint::Shared& shared) const {
    this->for_items(block, shared, [&](const Item& item, const auto& for_cells) {
      auto* const gradient = static_cast<Real*>(this->problem.levels[shared.level].data);
      const auto values = Packet<T, N>::load(this->problem.pooled, item.offset).template as<Real>();
      for_cells([&](int64_t offset, Real weight) {
        Real shares[N];
        for (int i = 0; i < N; ++i) shares[i] = weight * values.lanes[i];
        atomic_add<N>(gradient + offset, shares);
      });
    });
  }
};

bool arrays_are_aligned(const AlignProblem& problem) {
  bool aligned = are_aligned(problem.pooled);
  for (int32_t i = 0; i < problem.level_count; ++i) aligned &= are_aligned(problem.levels[i].data);
  return aligned;
}

}  // namespace

void solve(const AlignProblem& problem, Stream stream) {
  launch_over_bins<Align>(problem, arrays_are_aligned(problem), stream);
}

void solve(const AlignAdjointProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  for (int32_t i = 0; i < problem.level_count; ++i) {
    const AlignLevel& level = problem.levels[i];
    clear(level.data, regions.size(level.map) * real_bytes(regions.element), stream);
  }
  launch_over_bins<AlignAdjoint, AlignProblem>(problem, arrays_are_aligned(problem), stream);
}

}  // namespace roipool::cuda
