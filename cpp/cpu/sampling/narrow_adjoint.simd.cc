// The gradient of a narrow map, whose channels would not fill a vector. A job has all the channels
// if they are last, and one channel if they are first.
#include "cpu/sampling/box_taps.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// A cell's sums are one vector of N lanes, and the lanes past the job's channels hold anything.
template <class T, int N>
void add_boxes(const AlignProblem& problem, const Job& job, const TapList& list, RealOf<T>* sums,
               Workspace& space) {
  using Real = RealOf<T>;
  using V = Vector<Real, N>;
  const Regions& regions = problem.regions;
  const int64_t channels = job.channels;
  const int64_t row_length = regions.bins_x * channels;
  const Window window = job.window;
  Real* const bins = space.values.reserve<Real>(row_length + N);
  store(bins + row_length, V{});
  for (int64_t i = 0; i < list.count; ++i) {
    const BoxTaps<Real> taps(regions, list, i);
    const T* const cotangent = static_cast<const T*>(problem.pooled) +
                               regions.offset(list.boxes[i], regions.bins(), job.first_channel);
    for (int32_t p = 0; p < regions.bins_y; ++p) {
      if (!taps.has_row(p)) continue;
      widen_run(cotangent + p * row_length, row_length, bins);
      for (const Tap<Real> row : taps.y(p)) {
        const int64_t origin =
            int64_t{row.cell - window.y.begin} * window.x.size() - window.x.begin;
        for (int32_t q = 0, end = regions.bins_x; q < end; ++q) {
          const V values = load<Real, N>(bins + q * channels);
          for (const Tap<Real> column : taps.x(q)) {
            Real* const cell = sums + (origin + column.cell) * N;
            store(cell, multiply_add(broadcast<V>(row.weight * column.weight), values,
                                     load<Real, N>(cell)));
          }
        }
      }
    }
  }
}

template <class T, int N>
void write_window(const AlignProblem& problem, const Job& job, RealOf<T>* sums) {
  using Real = RealOf<T>;
  const AlignLevel& level = problem.levels[job.level];
  const int64_t channels = job.channels;
  const int64_t width = job.window.x.size();
  T* const plane = static_cast<T*>(level.data) +
                   problem.regions.offset(job.image, level.map.cells(), job.first_channel);
  for (int32_t y = job.window.y.begin; y < job.window.y.end; ++y, sums += width * N) {
    // Packs the cells in place, dropping the spare lanes. No store reaches a cell that is still to
    // be read.
    for (int64_t x = 1; x < width && channels < N; ++x)
      store(sums + x * channels, load<Real, N>(sums + x * N));
    store_run(sums, width * channels,
              plane + (int64_t{y} * level.map.width + job.window.x.begin) * channels,
              job.bypass_cache);
  }
  finish_streams();
}

// Calls body(value of the element type, Count<N>), with as many lanes as `narrow_cells` plans for.
template <class Body>
void with_narrow_sums(const AlignProblem& problem, const Job& job, const Body& body) {
  with_built_element(problem.regions.element, [&](auto type) {
    if (job.channels == 1) return body(type, Count<1>{});
    with_covering_vectors<RealOf<decltype(type)>>(job.channels,
                                                  [&](auto lanes) { body(type, lanes); });
  });
}

}  // namespace

void narrow_adjoint(const AlignProblem& problem, const Job& job, const TapList& list, void* sums,
                    Workspace& space) {
  with_narrow_sums(problem, job, [&](auto type, auto lanes) {
    using T = decltype(type);
    add_boxes<T, lanes.value>(problem, job, list, static_cast<RealOf<T>*>(sums), space);
  });
}

void write_narrow_sums(const AlignProblem& problem, const Job& job, void* sums) {
  with_narrow_sums(problem, job, [&](auto type, auto lanes) {
    using T = decltype(type);
    write_window<T, lanes.value>(problem, job, static_cast<RealOf<T>*>(sums));
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
