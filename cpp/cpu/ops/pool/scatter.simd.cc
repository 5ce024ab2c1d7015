#include "cpu/ops/pool/kernels.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Adds values[i] to sums[(argmax[i] - cells.begin) * cell_stride + i * step], if that cell is ours.
template <class T, class Real>
ROIPOOL_INLINE void add_run(const T* values, const int32_t* argmax, int64_t count, Range cells,
                            Real* sums, int64_t cell_stride, int64_t step) {
  const auto length = static_cast<uint32_t>(cells.size());
  const auto add_batch = [&](auto size, int64_t first) ROIPOOL_LAMBDA {
    // All the addresses come first: loads may have to wait for earlier stores' addresses.
    uint32_t cell[size];
    Real value[size];
    unrolled<size>([&](int k) ROIPOOL_LAMBDA {
      cell[k] = static_cast<uint32_t>(argmax[first + k]) - static_cast<uint32_t>(cells.begin);
      value[k] = convert<Real>(values[first + k]);
    });
    unrolled<size>([&](int k) ROIPOOL_LAMBDA {
      if (cell[k] < length) sums[cell[k] * cell_stride + (first + k) * step] += value[k];
    });
  };
  int64_t i = 0;
#ifdef __AVX512F__
  // Different channels never meet in one sum, so a vector of them can be added at once.
  if constexpr (std::is_same_v<Real, float>) {
    for (; step == 1 && length * cell_stride <= INT32_MAX && i + 16 <= count; i += 16) {
      const auto cell = load<uint32_t>(argmax + i) - static_cast<uint32_t>(cells.begin);
      add_to_rows(sums + i, cell, length, static_cast<uint32_t>(cell_stride),
                  load<float>(values + i));
    }
  }
#endif
  for (; i + 8 <= count; i += 8) add_batch(Count<8>{}, i);
  for (; i < count; ++i) add_batch(Count<1>{}, i);
}

// Into the second cache, which can wait for several times as many lines as the first.
template <class T>
ROIPOOL_INLINE void prefetch_run(const T* data, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(data + i, 0, 2);
}

// Sums are [cell][channel].
template <class T, class Real>
void scatter_channels_last(const ScatterProblem& problem, const ScatterJob& job, Real* sums) {
  constexpr int64_t kBinsAhead = 32;
  const Regions& regions = problem.regions;
  const auto* const pooled = static_cast<const T*>(problem.pooled);
  const int64_t bins = regions.rois * regions.bins();
  int64_t at = regions.offset(job.entry, bins, job.first_channel);
  for (int64_t bin = 0; bin < bins; ++bin, at += regions.channels) {
    if (bin + kBinsAhead < bins) {
      prefetch_run(pooled + at + kBinsAhead * regions.channels, job.channels);
      prefetch_run(problem.argmax + at + kBinsAhead * regions.channels, job.channels);
    }
    add_run(pooled + at, problem.argmax + at, job.channels, job.cells, sums, job.channels, 1);
  }
  const auto target =
      slice_of<T>(problem.gradient, regions, job.entry, problem.map.images * problem.map.cells(),
                  job.first_channel, job.channels);
  unpack(sums, job.channels, job.cells.size(), target.from_cell(job.cells.begin), job.bypass_cache);
}

// Sums are [channel][cell].
template <class T, class Real>
void scatter_channels_first(const ScatterProblem& problem, const ScatterJob& job, Real* sums) {
  const Regions& regions = problem.regions;
  const auto* const pooled = static_cast<const T*>(problem.pooled);
  const int64_t bins = regions.bins();
  const int64_t length = job.cells.size();
  const int64_t ahead = 2 * bins * regions.channels;
  for (int64_t roi = 0; roi < regions.rois; ++roi) {
    int64_t at = regions.offset(job.entry * regions.rois + roi, bins, job.first_channel);
    for (int c = 0; c < job.channels; ++c, at += bins) {
      if (roi + 2 < regions.rois) {
        prefetch_run(pooled + at + ahead, bins);
        prefetch_run(problem.argmax + at + ahead, bins);
      }
      add_run(pooled + at, problem.argmax + at, bins, job.cells, sums + c * length, 1, 0);
    }
  }
  const int64_t cells = problem.map.cells();
  for (int64_t begin = job.cells.begin; begin < job.cells.end;) {
    const int64_t image = begin / cells;
    const int64_t end = lesser<int64_t>((image + 1) * cells, job.cells.end);
    const auto target =
        slice_of<T>(problem.gradient, regions, job.entry * problem.map.images + image, cells,
                    job.first_channel, job.channels);
    for (int c = 0; c < job.channels; ++c) {
      store_run(sums + c * length + (begin - job.cells.begin), end - begin,
                target.at(begin - image * cells, c), job.bypass_cache);
    }
    begin = end;
  }
}

}  // namespace

void scatter(const ScatterProblem& problem, const ScatterJob& job, Workspace& space) {
  with_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    auto* const sums = space.tile.reserve<RealOf<T>>(int64_t{job.cells.size()} * job.channels);
    memset(sums, 0, sizeof(*sums) * job.cells.size() * job.channels);
    if (problem.regions.channels_last) {
      scatter_channels_last<T>(problem, job, sums);
    } else {
      scatter_channels_first<T>(problem, job, sums);
    }
  });
  finish_streams();
}

}  // namespace roipool::cpu::ROIPOOL_ISA
