#include "cuda/bin_blocks.h"
#include "cuda/operators.h"

namespace roipool::cuda {
namespace {

template <class T, int N>
struct Pool : RegionKernel<PoolProblem, N> {
  using Real = RealOf<T>;

  struct Shared {
    Range rows[kBlockBins], columns[kBlockBins];
    BoxKind kind;
    int32_t image;
  };

  ROIPOOL_DEVICE void run(const Block& block, Shared& shared) const {
    const PoolProblem& problem = this->problem;
    const BinBlock<N> bins = this->blocks[block.index];
    block.each([&](int thread) {
      if (thread >= kBlockBins) return;
      const PoolBox<Real> box = pool_box<Real>(problem, bins.box);
      shared.rows[thread] = box.y.bin(bins.y.begin + thread);
      shared.columns[thread] = box.x.bin(bins.x.begin + thread);
      if (thread != 0) return;
      shared.kind = box.kind;
      shared.image = box.image;
    });
    const int64_t first_image = bins.box / problem.regions.rois * problem.map.images;
    block.each([&](int thread) {
      bins.for_items(problem.regions, thread,
                     [&](const Item& item) { pool(shared, first_image, item); });
    });
  }

  ROIPOOL_DEVICE void pool(const Shared& shared, int64_t first_image, const Item& item) const {
    const PoolProblem& problem = this->problem;
    const Range rows = shared.rows[item.y];
    const Range columns = shared.columns[item.x];
    auto best = Packet<Real, N>::of(fill_value<Real>(shared.kind));
    auto where = Packet<int32_t, N>::of(-1);
    if (!rows.empty() && !columns.empty()) {
      const int64_t cells = problem.map.cells();
      const int64_t stride = problem.regions.strides(cells).cell;
      const int64_t origin =
          problem.regions.offset(first_image + shared.image, cells, item.channel);
      const auto first_position = static_cast<int32_t>(shared.image * cells);
      best = Packet<Real, N>::of(-INFINITY);
      where =
          Packet<int32_t, N>::of(first_position + rows.begin * problem.map.width + columns.begin);
      for (int32_t y = rows.begin; y < rows.end; ++y) {
        const int32_t row = y * problem.map.width;
        for (int32_t cell = row + columns.begin; cell < row + columns.end; ++cell) {
          const auto values =
              Packet<T, N>::load(problem.features, origin + cell * stride).template as<Real>();
          for (int i = 0; i < N; ++i) {
            if (!replaces(values.lanes[i], best.lanes[i])) continue;
            best.lanes[i] = values.lanes[i];
            where.lanes[i] = first_position + cell;
          }
        }
      }
    }
    best.template as<T>().store(problem.pooled, item.offset);
    if (problem.argmax != nullptr) where.store(problem.argmax, item.offset);
  }
};

// Calls body(item, offsets) with where each lane's argmax lies in the features, or -1.
template <class Problem, int N, class Body>
ROIPOOL_DEVICE void for_argmax(const RegionKernel<Problem, N>& kernel, const Block& block,
                               const Body& body) {
  const Problem& problem = kernel.problem;
  const BinBlock<N> bins = kernel.blocks[block.index];
  const int64_t entry = bins.box / problem.regions.rois;
  block.each([&](int thread) {
    bins.for_items(problem.regions, thread, [&](const Item& item) {
      const auto argmax = Packet<int32_t, N>::load(problem.argmax, item.offset);
      int64_t offsets[N];
      for (int i = 0; i < N; ++i) {
        offsets[i] =
            argmax_offset(problem.regions, problem.map, entry, item.channel + i, argmax.lanes[i]);
      }
      body(item, offsets);
    });
  });
}

template <class T, int N>
struct Gather : RegionKernel<GatherProblem, N> {
  ROIPOOL_DEVICE void run(const Block& block, typename Gather::Shared& /*shared*/) const {
    const auto* const features = static_cast<const T*>(this->problem.features);
    for_argmax(*this, block, [&](const Item& item, const int64_t* offsets) {
      Packet<T, N> values;
      for (int i = 0; i < N; ++i) values.lanes[i] = offsets[i] < 0 ? T{} : features[offsets[i]];
      values.store(this->problem.pooled, item.offset);
    });
  }
};

template <class T, int N>
struct Scatter : RegionKernel<ScatterProblem, N> {
  ROIPOOL_DEVICE void run(const Block& block, typename Scatter::Shared& /*shared*/) const {
    auto* const gradient = static_cast<RealOf<T>*>(this->problem.gradient);
    for_argmax(*this, block, [&](const Item& item, const int64_t* offsets) {
      const auto values =
          Packet<T, N>::load(this->problem.pooled, item.offset).template as<RealOf<T>>();
      for (int i = 0; i < N; ++i) {
        if (offsets[i] >= 0) atomic_add<1>(gradient + offsets[i], &values.lanes[i]);
      }
    });
  }
};

}  // namespace

void solve(const PoolProblem& problem, Stream stream) {
  launch_over_bins<Pool>(problem, are_aligned(problem.features, problem.pooled, problem.argmax),
                         stream);
}

void solve(const GatherProblem& problem, Stream stream) {
  launch_over_bins<Gather>(problem, are_aligned(problem.pooled, problem.argmax), stream);
}

void solve(const ScatterProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  clear(problem.gradient, regions.size(problem.map) * real_bytes(regions.element), stream);
  launch_over_bins<Scatter>(problem, are_aligned(problem.pooled, problem.argmax), stream);
}

}  // namespace roipool::cuda
