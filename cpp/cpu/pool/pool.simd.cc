// Pooling's forward pass, with vectors across the channels. A strip is one row of a box's bins.
// Each bin takes its maximum either straight from its cells, or from the maxima of its columns,
// which strips that start on the same row of the map can share. The schedule (strip_schedule.cc)
// chooses between the two by estimated work. The kernel falls back to the cells where a NaN or a
// negative zero would make the column maxima inexact.
#include "cpu/pool/column_maxima.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Pools strips from one tile.
template <class Real, bool WithArgmax, class Source, int N>
class StripPooler {
 public:
  StripPooler(const PoolProblem& problem, const Job& job, const StripList& list,
              const Tile<const Source, N>& tile, Workspace& space)
      : tile_{tile, problem.map.width,
              problem.first_position(job.image % greater<int64_t>(problem.map.images, 1))},
        width_(tile.width()),
        bins_(problem.regions.bins_x),
        columns_(tile_, job.window, list, space) {}

  void pool(const Strip& strip, Lanes<Real> bins) {
    const bool shares = !strip.shared.empty() && columns_.extend(strip);
    for (int32_t q = 0; q < bins_; ++q, bins = bins + width_) {
      const Range x = strip.columns[q];
      if (strip.y.empty() || x.empty()) {
        fill(bins.values, width_, fill_value<Real>(strip.kind));
        if (WithArgmax) fill<IntegerLike<Real>>(bins.positions, width_, -1);
      } else if (shares) {
        columns_.pool(x, bins);
      } else if (!from_cells(strip.y, x, bins)) {
        from_cells_with_nans(strip.y, x, bins);
      }
    }
  }

 private:
  template <int K>
  using Group = Maxima<Real, N, K, WithArgmax>;
  using Positions = typename Group<1>::Positions;
  using Mask = typename Group<1>::Mask;
  // Calls visit(lanes, position) for each cell, in row-major order.
  template <class Visit>
  ROIPOOL_INLINE void for_cells(Range y, Range x, int channel, const Visit& visit) const {
    const Source* row = tile_.at(y.begin, x.begin) + channel;
    for (int32_t top = y.begin; top < y.end; ++top, row += tile_.row_stride) {
      Positions here = tile_.position(top, x.begin);
      const Source* cell = row;
      for (int32_t left = x.size(); left > 0; --left, cell += tile_.cell_stride, here += 1) {
        visit(cell, here);
      }
    }
  }

  // Pools one bin from its cells. If a cell holds a NaN, returns false and leaves `bin` wrong.
  ROIPOOL_INLINE bool from_cells(Range y, Range x, Lanes<Real> bin) const {
    Mask nans{};
    for_vector_groups<kMaximaVectors<N, WithArgmax>, N>(
        width_, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
          Group<decltype(vectors)::value> maxima(tile_.at(y.begin, x.begin) + channel,
                                                 tile_.position(y.begin, x.begin));
          for_cells(y, x, channel, [&](const Source* cell, Positions here) ROIPOOL_LAMBDA {
            nans |= maxima.take(cell, here);
          });
          maxima.save(bin + channel);
        });
    return !any(nans);
  }

  __attribute__((noinline)) void from_cells_with_nans(Range y, Range x, Lanes<Real> bin) const {
    for (int channel = 0; channel < width_; channel += N) {
      Group<1> maxima(tile_.at(y.begin, x.begin) + channel, tile_.position(y.begin, x.begin));
      for_cells(y, x, channel,
                [&](const Source* cell, Positions here) { maxima.take_with_nans(cell, here); });
      maxima.save(bin + channel);
    }
  }

  const NumberedTile<Real, Source, N> tile_;
  const int width_;
  const int32_t bins_;
  ColumnMaxima<Real, WithArgmax, Source, N> columns_;
};

template <class T, bool WithArgmax, class Source, int N>
void pool_strips(const PoolProblem& problem, const Job& job, const StripList& list,
                 const Tile<const Source, N>& tile, Workspace& space) {
  using Real = RealOf<T>;
  const BinWriter<T, Real> values(problem.regions, problem.pooled, tile, list.slots, space.values,
                                  space.transposed, job.bypass_cache);
  // At most one of `wide` and `narrow` writes, so the two share a staging buffer. Without an argmax
  // neither writes, so they point at the values' buffer and allocate nothing.
  Scratch& staging = WithArgmax ? space.positions : space.values;
  const BinWriter<int32_t, IntegerLike<Real>> wide(problem.regions, problem.argmax, tile,
                                                   list.slots, staging, space.transposed,
                                                   job.bypass_cache);
  const BinWriter<uint16_t, IntegerLike<Real>> narrow(problem.regions, problem.narrow_argmax, tile,
                                                      list.slots, staging, space.transposed,
                                                      job.bypass_cache);
  const auto for_writers = [&](const auto& body) ROIPOOL_LAMBDA {
    body(values);
    if constexpr (WithArgmax) problem.argmax != nullptr ? body(wide) : body(narrow);
  };
  StripPooler<Real, WithArgmax, Source, N> pooler(problem, job, list, tile, space);
  for (const Strip* strip = list.strips; strip != list.strips + list.count; ++strip) {
    for_writers([&](const auto& writer)
                    ROIPOOL_LAMBDA { writer.prefetch_row(strip->box, strip->row); });
    pooler.pool(*strip, {values.row(strip->slot, strip->row), wide.row(strip->slot, strip->row)});
    for_writers([&](const auto& writer) {
      writer.finish_row(strip->box, strip->slot, strip->row, strip->last);
    });
  }
}

}  // namespace

void pool(const PoolProblem& problem, const Job& job, const StripList& list, Workspace& space) {
  with_built_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    for_tiles<T>(problem.regions, problem.map, problem.features, job, space, [&](const auto& tile) {
      if (!problem.has_argmax()) {
        pool_strips<T, false>(problem, job, list, tile, space);
      } else {
        pool_strips<T, true>(problem, job, list, tile, space);
      }
    });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
