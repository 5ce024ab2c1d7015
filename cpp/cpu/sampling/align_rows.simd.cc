// Align with up to four channels, where vectors run along the map's rows and not across channels.
// A row of bins first adds up its rows of the map, whole, and then each bin its columns of the sum.
#include "cpu/runtime/tuning.h"
#include "cpu/sampling/box_taps.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

template <int N, class Real, class Source>
ROIPOOL_INLINE Vector<Real, N> sum_down(const Source* top, int64_t row_stride, Taps<Real> rows) {
  Vector<Real, N> sum{};
  for (const Tap<Real>& row : rows) {
    sum = multiply_add(broadcast<Vector<Real, N>>(row.weight),
                       load<Real, N>(top + row.cell * row_stride), sum);
  }
  return sum;
}

// One plane of a map, whose cells have kChannels adjacent channels.
template <int kChannels, class T, class Source, class Real>
void align_plane(const Regions& regions, const Source* plane, int64_t width,
                 const BoxTaps<Real>& taps, Real fill, T* bins, Scratch& scratch) {
  using One = Vector<Real, 1>;
  constexpr int N = kLanes<Real>;
  const Taps<Real> columns{taps.x(0).begin(), taps.x(regions.bins_x - 1).end()};
  Range span{kMaxMapSide, 0};
  for (const Tap<Real>& column : columns) span = hull(span, {column.cell, column.cell + 1});
  const int64_t length = int64_t{span.size()} * kChannels;
  const int64_t left = int64_t{span.begin} * kChannels;

  // Both ways add in the same order.
  const auto write_row = [&](const auto& column_at) ROIPOOL_LAMBDA {
    for (int32_t q = 0; q < regions.bins_x; ++q, bins += kChannels) {
      One sums[kChannels];
      unrolled<kChannels>([&](int c) ROIPOOL_LAMBDA { sums[c] = One{fill}; });
      for (const Tap<Real>& column : taps.x(q)) {
        unrolled<kChannels>([&](int c) ROIPOOL_LAMBDA {
          sums[c] =
              multiply_add(One{column.weight}, column_at(column.cell * kChannels + c), sums[c]);
        });
      }
      unrolled<kChannels>([&](int c) ROIPOOL_LAMBDA { bins[c] = convert<T>(Real{sums[c][0]}); });
    }
  };
  const bool whole_rows =
      length >= N && length <= tuning().row_elements &&
      span.size() <= tuning().row_cells_for_a_tap * (columns.end() - columns.begin());
  Real* const row = whole_rows ? scratch.reserve<Real>(length) : nullptr;
  for (int32_t p = 0; p < regions.bins_y; ++p) {
    const Taps<Real> rows = taps.y(p);
    if (whole_rows) {
      in_overlapping_steps<N>(length, [&](int64_t i) {
        store(row + i, sum_down<N>(plane + left + i, width * kChannels, rows));
      });
      write_row([&](int64_t i) { return One{row[i - left]}; });
    } else {
      write_row([&](int64_t i) { return sum_down<1>(plane + i, width * kChannels, rows); });
    }
  }
}

}  // namespace

void align_rows(const AlignProblem& problem, const TapList& list, Workspace& space) {
  const Regions& regions = problem.regions;
  const int64_t adjacent = regions.channels_last ? regions.channels : 1;
  with_built_elements(problem, [&](auto type, auto source) {
    using T = decltype(type);
    using Source = decltype(source);
    using Real = RealOf<T>;
    static_assert(kFewChannels == 4);
    const decltype(&align_plane<1, T, Source, Real>) kernels[]{align_plane<1>, align_plane<2>,
                                                               align_plane<3>, align_plane<4>};
    for (int64_t i = 0; i < list.count; ++i) {
      const AlignBox<Real> box = align_box<Real>(problem, list.boxes[i]);
      const AlignLevel& level = problem.levels[box.level];
      for (int64_t c = 0; c < regions.channels; c += adjacent) {
        kernels[adjacent - 1](
            regions,
            static_cast<const Source*>(level.data) +
                regions.offset(box.image, level.map.cells(), c),
            level.map.width, BoxTaps<Real>(regions, list, i), fill_value<Real>(box.kind),
            static_cast<T*>(problem.pooled) + regions.offset(list.boxes[i], regions.bins(), c),
            space.values);
      }
    }
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
