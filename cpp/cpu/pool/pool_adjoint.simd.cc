// Pooling's backward pass. A job owns the sums of a run of cells and a block of channels. It goes
// through the bins of its batch entry in order, and adds a bin's cotangent wherever the argmax
// names one of the job's cells. It then writes the sums to the gradient.
#include "cpu/pool/pool.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Consecutive boxes whose argmax numbers the cells from the same start: boxes of one image for a
// narrow argmax, and all of an entry's boxes for a wide argmax.
struct BoxRun {
  int64_t first, count;  // within the batch entry
  Range cells;           // the job's cells, as these boxes' argmax numbers them
  int64_t first_sum;     // the place of `cells.begin` among the job's cells
};

// Calls body(BoxRun) for each run, in the boxes' order. Skips a run whose image holds none of the
// job's cells.
template <class Body>
ROIPOOL_INLINE void for_box_runs(const PoolAdjointProblem& problem, const PoolAdjointJob& job,
                                 const Body& body) {
  const int64_t rois = problem.regions.rois;
  for (int64_t first = 0, end = 0; first < rois; first = end) {
    Range image{0, INT32_MAX};  // a wide argmax counts as if there were one image
    end = rois;
    if (problem.image != nullptr) {
      const int32_t* const images = problem.image + job.entry * rois;
      for (end = first; end < rois && images[end] == images[first];) ++end;
      if (!problem.map.has_image(images[first])) continue;
      const auto cells = static_cast<int32_t>(problem.map.cells());
      image = {images[first] * cells, (images[first] + 1) * cells};
    }
    const Range ours{greater(image.begin, job.cells.begin), lesser(image.end, job.cells.end)};
    if (ours.empty()) continue;
    body(BoxRun{first,
                end - first,
                {ours.begin - image.begin, ours.end - image.begin},
                ours.begin - job.cells.begin});
  }
}

// Adds values[i] to sums[(argmax[i] - cells.begin) * cell_stride + i * step], if `cells` contains
// argmax[i].
template <class T, class Index, class Real>
ROIPOOL_INLINE void add_run(const T* values, const Index* argmax, int64_t count, Range cells,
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
  for (; i + 8 <= count; i += 8) add_batch(Count<8>{}, i);
  for (; i < count; ++i) add_batch(Count<1>{}, i);
}

// The cotangent and argmax of a job's channels, with the channels last.
template <class T, class Index>
struct BinRows {
  const T* values;
  const Index* argmax;
  int64_t count, stride;
  int64_t count_to_the_end;  // the rows from `values` to the end of the batch entry

  BinRows from_channel(int c) const {
    return {values + c, argmax + c, count, stride, count_to_the_end};
  }

  // Each row is in a page of its own or nearly, so the processor does not fetch ahead by itself.
  ROIPOOL_INLINE void prefetch_after(int64_t bin, int channels) const {
    constexpr int64_t kFar = 32;
    constexpr int64_t kNear = 4;
    if (bin + kFar >= count_to_the_end) return;
    prefetch<Cache::kSecond>(values + (bin + kFar) * stride, channels);
    prefetch<Cache::kSecond>(argmax + (bin + kFar) * stride, channels);
    prefetch<Cache::kFirst>(values + (bin + kNear) * stride, channels);
    prefetch<Cache::kFirst>(argmax + (bin + kNear) * stride, channels);
  }
};

#ifdef __AVX512F__
// Different channels never meet in one sum, so K vectors of channels are added at once. A bin's
// addresses are worked out during the previous bin, because the bin's loads must wait for the
// previous bin's stores.
template <int K, class T, class Index>
void add_vectors(const BinRows<T, Index> bins, Range cells, float* sums, uint32_t cell_stride) {
  constexpr int N = kLanes<float>;
  RowLanes next[K];
  const auto locate = [&](int64_t bin) ROIPOOL_LAMBDA {
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      const auto argmax = load<uint32_t>(bins.argmax + bin * bins.stride + k * N);
      next[k] = {argmax - static_cast<uint32_t>(cells.begin), static_cast<uint32_t>(cells.size()),
                 cell_stride};
    });
  };
  if (bins.count > 0) locate(0);
  for (int64_t bin = 0; bin < bins.count; ++bin) {
    RowLanes lanes[K];
    bool is_empty = true;
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      lanes[k] = next[k];
      is_empty &= next[k].empty();
    });
    bins.prefetch_after(bin, K * N);
    locate(lesser(bin + 1, bins.count - 1));
    if (is_empty) continue;
    Vector<float> totals[K];
    unrolled<K>([&](int k) ROIPOOL_LAMBDA {
      totals[k] =
          lanes[k].load(sums + k * N) + load<float>(bins.values + bin * bins.stride + k * N);
    });
    unrolled<K>([&](int k) ROIPOOL_LAMBDA { lanes[k].store(sums + k * N, totals[k]); });
  }
}
#endif

// Sums are [cell][channel].
template <class T, class Index, class Real>
void add_bins(const BinRows<T, Index>& bins, Range cells, int channels, Real* sums) {
  int done = 0;
#ifdef __AVX512F__
  if constexpr (std::is_same_v<Real, float>) {
    if (int64_t{cells.size()} * channels <= INT32_MAX) done = channels / 16 * 16;
    for_vector_groups<2, 16>(done, [&](auto vectors, int channel) {
      add_vectors<vectors>(bins.from_channel(channel), cells, sums + channel, channels);
    });
  }
#endif
  const BinRows<T, Index> rest = bins.from_channel(done);
  for (int64_t bin = 0; done < channels && bin < bins.count; ++bin) {
    rest.prefetch_after(bin, channels - done);
    add_run(rest.values + bin * rest.stride, rest.argmax + bin * rest.stride, channels - done,
            cells, sums + done, channels, 1);
  }
}

template <class T, class Index, class Real>
void pool_adjoint_channels_last(const PoolAdjointProblem& problem, const Index* argmax,
                                const PoolAdjointJob& job, Real* sums) {
  const Regions& regions = problem.regions;
  for_box_runs(problem, job, [&](const BoxRun& run) {
    const int64_t first =
        regions.offset(job.entry * regions.rois + run.first, regions.bins(), job.first_channel);
    const BinRows<T, Index> bins{static_cast<const T*>(problem.pooled) + first, argmax + first,
                                 run.count * regions.bins(), regions.channels,
                                 (regions.rois - run.first) * regions.bins()};
    add_bins(bins, run.cells, job.channels, sums + run.first_sum * job.channels);
  });
  const auto target =
      slice_of<T>(problem.gradient, regions, job.entry, problem.map.images * problem.map.cells(),
                  job.first_channel, job.channels);
  unpack(sums, job.channels, job.cells.size(), target.from_cell(job.cells.begin), job.bypass_cache);
}

// Sums are [channel][cell].
template <class T, class Index, class Real>
void pool_adjoint_channels_first(const PoolAdjointProblem& problem, const Index* argmax,
                                 const PoolAdjointJob& job, Real* sums) {
  const Regions& regions = problem.regions;
  const auto* const pooled = static_cast<const T*>(problem.pooled);
  const int64_t bins = regions.bins();
  const int64_t length = job.cells.size();
  const int64_t ahead = 2 * bins * regions.channels;
  for_box_runs(problem, job, [&](const BoxRun& run) ROIPOOL_LAMBDA {
    for (int64_t roi = run.first; roi < run.first + run.count; ++roi) {
      int64_t at = regions.offset(job.entry * regions.rois + roi, bins, job.first_channel);
      for (int c = 0; c < job.channels; ++c, at += bins) {
        if (roi + 2 < regions.rois) {
          prefetch<Cache::kSecond>(pooled + at + ahead, bins);
          prefetch<Cache::kSecond>(argmax + at + ahead, bins);
        }
        add_run(pooled + at, argmax + at, bins, run.cells, sums + c * length + run.first_sum, 1, 0);
      }
    }
  });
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

void pool_adjoint(const PoolAdjointProblem& problem, const PoolAdjointJob& job, Workspace& space) {
  with_built_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    auto* const sums = space.tile.reserve<RealOf<T>>(int64_t{job.cells.size()} * job.channels);
    memset(sums, 0, sizeof(*sums) * job.cells.size() * job.channels);
    const auto follow = [&](const auto* argmax) {
      if (problem.regions.channels_last) {
        pool_adjoint_channels_last<T>(problem, argmax, job, sums);
      } else {
        pool_adjoint_channels_first<T>(problem, argmax, job, sums);
      }
    };
    problem.image != nullptr ? follow(problem.narrow_argmax) : follow(problem.argmax);
  });
  finish_streams();
}

}  // namespace roipool::cpu::ROIPOOL_ISA
