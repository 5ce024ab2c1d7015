// RoI max pooling, channels last.
//
// A warp takes a run of bins in one row of a box's bins, and a slab of up to 32 packets of
// channels. Each lane finds the maxima of one packet. If the packets fill at most half a warp,
// several lanes take the same packet (`kShared`): they divide each bin's cells among them, and then
// merge their maxima.
#include "cuda/pool/by_element.cuh"
#include "cuda/runtime/packet.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBlocksPerProcessor = 8;
constexpr int kLoadsInFlight = 4;

// One packet of channels of an image.
template <class T, int N>
struct Plane {
  const T* origin;
  int width;
  uint32_t cell_bytes;

  __device__ __forceinline__ auto load(unsigned cell) const {
    return Packet<T, N>::load(advance(origin, cell, cell_bytes));
  }
};

// One bin's maximum in each channel of a packet, and the cell where each maximum lies.
template <class T, int N, bool kArgmax>
struct Maxima {
  using Real = RealOf<T>;

  Packet<Real, N> best;
  Packet<int32_t, N> where;

  // Finds the maxima over every `parts`th cell of a bin, from the `part`th cell on.
  template <bool kShared>
  __device__ __forceinline__ void take(Plane<T, N> plane, Range rows, Range columns, int part,
                                       int parts) {
    const int width = plane.width;
    const int span = columns.size();
    const int corner = rows.begin * width + columns.begin;
    const unsigned last = (rows.end - 1) * width + columns.end - 1;
    const int step_x = kShared ? parts % span : 1;
    const int step = kShared ? parts / span * width + step_x : 1;
    int x = kShared ? part % span : 0;
    unsigned cell = static_cast<unsigned>(corner) + (kShared ? part / span * width + x : 0);
    best = Packet<Real, N>::of(-INFINITY);
    where = Packet<int32_t, N>::of(corner);
#pragma unroll 1
    while (cell <= last) {
      typename Packet<T, N>::Words values[kLoadsInFlight];
      int cells[kLoadsInFlight];
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        cells[k] = static_cast<int>(min(cell, last));  // rereading the last cell changes nothing
        values[k] = plane.load(cells[k]);
        x += step_x;
        cell += step;
        if (x >= span) x -= span, cell += width - span;
      }
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        const auto wide = Packet<T, N>::widen(values[k]);
        for (int i = 0; i < N; ++i) {
          if (kArgmax && wide.lanes[i] > best.lanes[i]) where.lanes[i] = cells[k];
          best.lanes[i] = max_or_nan(best.lanes[i], wide.lanes[i]);
        }
      }
    }
  }

  __device__ __forceinline__ void merge_with_lane_at(int distance) {
    for (int i = 0; i < N; ++i) {
      const Real other = __shfl_xor_sync(kWholeWarp, best.lanes[i], distance);
      if constexpr (kArgmax) {
        const int place = __shfl_xor_sync(kWholeWarp, where.lanes[i], distance);
        if (other > best.lanes[i] || (other == best.lanes[i] && place < where.lanes[i])) {
          where.lanes[i] = place;
        }
      }
      best.lanes[i] = max_or_nan(best.lanes[i], other);
    }
  }

  // `max_or_nan` forgets which zero or NaN came first. So for each channel whose maximum is zero or
  // NaN, this scans the bin again for the first cell with such a value. After a ReLU the scan is
  // short, as a bin whose maximum is zero has a zero in its first cell.
  __device__ __forceinline__ void settle(Plane<T, N> plane, Range rows, Range columns) {
    unsigned open = 0;
    for (int i = 0; i < N; ++i) open |= unsigned{!(fabs(best.lanes[i]) > 0)} << i;
#pragma unroll 1
    for (int y = rows.begin, x = columns.begin; open != 0 && y < rows.end;) {
      const int cell = y * plane.width + x;
      const auto wide = Packet<T, N>::widen(plane.load(cell));
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if ((open >> i & 1) == 0 || !(wide.lanes[i] == best.lanes[i] || isnan(wide.lanes[i]))) {
          continue;
        }
        best.lanes[i] = wide.lanes[i];
        where.lanes[i] = cell;
        open &= ~(1U << i);
      }
      if (++x == columns.end) x = columns.begin, ++y;
    }
  }
};

// The grid is (blocks of tasks, slabs). A task is one warp's work: (box, row of bins, run of `run`
// bins).
template <class T, int N, bool kArgmax, bool kShared>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    pool(const __grid_constant__ PoolProblem problem, int shared_bits, int run,
         uint32_t cell_bytes) {
  using Real = RealOf<T>;
  const Regions& regions = problem.regions;
  const int lane_bits = kShared ? shared_bits : 5;
  const unsigned runs = (regions.bins_x + run - 1) / run;
  const unsigned task = blockIdx.x * (kThreads / 32) + threadIdx.x / 32;
  const unsigned index = task / runs / regions.bins_y;
  if (index >= regions.boxes()) return;
  const auto bin_y = static_cast<int>(task / runs % regions.bins_y);
  const auto first_x = static_cast<int>(task % runs * run);

  const auto channels = static_cast<uint32_t>(regions.channels);
  const uint32_t wanted = ((blockIdx.y << lane_bits) + (threadIdx.x & ((1 << lane_bits) - 1))) * N;
  const uint32_t channel = min(wanted, channels - N);
  const auto part = static_cast<int>(threadIdx.x % 32 >> lane_bits);

  const PoolBox<Real> box = pool_box<Real>(problem, index);
  const Range rows = box.y.bin(bin_y);
  const MapShape& map = problem.map;
  const int32_t first_position = problem.first_position(box.image);
  const int64_t image = index / static_cast<unsigned>(regions.rois) * map.images + box.image;
  const Plane<T, N> plane{
      static_cast<const T*>(problem.features) + image * map.cells() * channels + channel, map.width,
      cell_bytes};
  int64_t target = (index * regions.bins() + bin_y * regions.bins_x + first_x) * channels + channel;

#pragma unroll 1
  for (int bin_x = first_x; bin_x < min(first_x + run, regions.bins_x);
       ++bin_x, target += channels) {
    const Range columns = box.x.bin(bin_x);
    const bool writes = part == 0 && wanted < channels;
    Maxima<T, N, kArgmax> maxima{Packet<Real, N>::of(fill_value<Real>(box.kind)),
                                 Packet<int32_t, N>::of(-1)};
    if (!rows.empty() && !columns.empty()) {
      maxima.template take<kShared>(plane, rows, columns, part, 32 >> lane_bits);
      for (int distance = 1 << lane_bits; kShared && distance < 32; distance *= 2) {
        maxima.merge_with_lane_at(distance);
      }
      if (writes) maxima.settle(plane, rows, columns);
      for (int i = 0; i < N; ++i) maxima.where.lanes[i] += first_position;
    }
    if (!writes) continue;
    maxima.best.template as<T>().store(static_cast<T*>(problem.pooled) + target);
    if constexpr (kArgmax) {
      if (problem.argmax != nullptr) {
        maxima.where.store(problem.argmax + target);
      } else {
        maxima.where.template as<uint16_t>().store(problem.narrow_argmax + target);
      }
    }
  }
}

template <class T, int N>
void launch_pool(const PoolProblem& problem, Stream stream) {
  const Regions& regions = problem.regions;
  const int bits = lane_bits(regions.channels / N);
  const bool shared = bits < 5;
  const int run = shared ? 1 : regions.bins_x;
  const int64_t tasks = regions.boxes() * regions.bins_y * (regions.bins_x / run);
  const Grid grid{ceil_div(tasks, kThreads / 32), ceil_div(regions.channels / N, 1 << bits)};
  if (!regions.channels_last || !grid.fits() || tasks > INT32_MAX) {
    return launch_over_pooled<PoolElement>(problem, stream);
  }
  with_constant(problem.has_argmax(), [&](auto with_argmax) {
    with_constant(shared, [&](auto is_shared) {
      launch<pool<T, N, decltype(with_argmax)::value, decltype(is_shared)::value>>(
          grid, kThreads, stream, problem, bits, run,
          static_cast<uint32_t>(regions.channels * sizeof(T)));
    });
  });
}

}  // namespace

template <>
void solve(const PoolProblem& problem, Stream stream) {
  with_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    const bool wide = problem.regions.channels % kWide<T> == 0 && is_aligned(problem.features) &&
                      is_aligned(problem.pooled) && is_aligned(problem.argmax) &&
                      is_aligned(problem.narrow_argmax);
    (wide ? launch_pool<T, kWide<T>> : launch_pool<T, 1>)(problem, stream);
  });
}

}  // namespace roipool::cuda
