#include "cpu/simd/kernels.h"
#include "cpu/simd/maxima.h"
#include "cpu/simd/tile.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Pools strips from one tile.
template <class Real, bool WithArgmax, class Source, int N>
class StripPooler {
 public:
  StripPooler(const PoolProblem& problem, const Job& job, const Tile<Source, N>& tile,
              Scratch& scratch)
      : tile_(tile),
        width_(tile.width()),
        bins_(problem.regions.bins_x),
        map_width_(problem.map.width),
        first_position_(job.image % greater<int64_t>(problem.map.images, 1) * problem.map.cells()),
        scratch_(scratch) {}

  void pool(const Strip& strip, Lanes<Real> bins) {
    const bool shares = !strip.shared.empty() && extend_columns(strip);
    for (int32_t q = 0; q < bins_; ++q, bins = bins + width_) {
      const Range x = strip.columns[q];
      if (strip.y.empty() || x.empty()) {
        fill(bins.values, width_, fill_value<Real>(strip.kind));
        if (WithArgmax) fill<PositionOf<Real>>(bins.positions, width_, -1);
      } else if (shares) {
        from_columns(x, bins);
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
  // As many as fit in sixteen registers.
  static constexpr int kMaxVectors = N == 1 ? 1 : (WithArgmax ? 4 : 8);

  ROIPOOL_INLINE Positions position(int32_t y, int32_t x) const {
    return broadcast<Positions>(static_cast<PositionOf<Real>>(first_position_ + y * map_width_ + x));
  }

  // Calls visit(lanes, position) for each cell, in row-major order.
  template <class Visit>
  ROIPOOL_INLINE void for_cells(Range y, Range x, int channel, const Visit& visit) const {
    const Source* row = tile_.at(y.begin, x.begin) + channel;
    for (int32_t top = y.begin; top < y.end; ++top, row += tile_.row_stride) {
      Positions here = position(top, x.begin);
      const Source* cell = row;
      for (int32_t left = x.size(); left > 0; --left, cell += tile_.cell_stride, here += 1) {
        visit(cell, here);
      }
    }
  }

  // Returns false, with wrong results, if there is a NaN.
  ROIPOOL_INLINE bool from_cells(Range y, Range x, Lanes<Real> bin) const {
    Mask nans{};
    for_vector_groups<kMaxVectors, N>(width_, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
      Group<decltype(vectors)::value> maxima(tile_.at(y.begin, x.begin) + channel, position(y.begin, x.begin));
      for_cells(y, x, channel, [&](const Source* cell, Positions here) ROIPOOL_LAMBDA {
        nans |= maxima.take(cell, here);
      });
      maxima.save(bin + channel);
    });
    return !any(nans);
  }

  __attribute__((noinline)) void from_cells_with_nans(Range y, Range x, Lanes<Real> bin) const {
    for (int channel = 0; channel < width_; channel += N) {
      Group<1> maxima(tile_.at(y.begin, x.begin) + channel, position(y.begin, x.begin));
      for_cells(y, x, channel,
                [&](const Source* cell, Positions here) { maxima.take_with_nans(cell, here); });
      maxima.save(bin + channel);
    }
  }

  ROIPOOL_INLINE Lanes<Real> column(int32_t x) const {
    return columns_ + int64_t{x - first_column_} * width_;
  }

  ROIPOOL_INLINE void from_columns(Range x, Lanes<Real> bin) const {
    for_vector_groups<kMaxVectors, N>(width_, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
      Lanes<Real> next = column(x.begin) + channel;
      Group<decltype(vectors)::value> maxima(next);
      for (int32_t left = x.size() - 1; left > 0; --left) maxima.merge(next = next + width_);
      maxima.save(bin + channel);
    });
  }

  // Brings the columns' maxima down to the strip's last row. Returns false if they cannot be used:
  // merging them loses NaNs and, without positions, which of two zeros came first.
  __attribute__((noinline)) bool extend_columns(const Strip& strip) {
    const bool restart = covered_.empty() || covered_.begin != strip.y.begin;
    if (restart) {
      const int64_t lanes = int64_t{strip.shared.size()} * width_;
      auto* const values = scratch_.reserve<Real>(2 * lanes);
      columns_ = {values, reinterpret_cast<PositionOf<Real>*>(values + lanes)};
      first_column_ = strip.shared.begin;
      covered_ = {strip.y.begin, strip.y.begin};
      usable_ = true;
    }
    const Range rows{covered_.end, strip.y.end};
    covered_ = strip.y;
    if (!usable_ || rows.empty()) return usable_;
    Mask unusual{};
    for (int32_t x = strip.shared.begin; x < strip.shared.end; ++x) {
      for_vector_groups<kMaxVectors, N>(width_, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
        const Source* cell = tile_.at(rows.begin, x) + channel;
        auto maxima = restart ? Group<decltype(vectors)::value>(cell, position(rows.begin, x))
                              : Group<decltype(vectors)::value>(column(x) + channel);
        for (int32_t y = rows.begin; y < rows.end; ++y, cell += tile_.row_stride) {
          unusual |= maxima.take(cell, position(y, x));
        }
        if (!WithArgmax) unusual |= maxima.negative_zeros();
        maxima.save(column(x) + channel);
      });
    }
    return usable_ = !any(unusual);
  }

  const Tile<Source, N> tile_;
  const int width_;
  const int32_t bins_;
  const int64_t map_width_, first_position_;
  Scratch& scratch_;
  Lanes<Real> columns_{};
  int32_t first_column_ = 0;
  Range covered_{};
  bool usable_ = false;
};

template <class T, bool WithArgmax, class Source, int N>
void pool_strips(const PoolProblem& problem, const Job& job, const StripList& list,
                 const Tile<Source, N>& tile, Workspace& space) {
  using Real = RealOf<T>;
  const BinWriter<T, Real> values(problem.regions, problem.pooled, tile, list.slots, space.values,
                                  space.transposed, job.bypass_cache);
  // Without an argmax this writer is idle, and needs no staging of its own.
  const BinWriter<int32_t, PositionOf<Real>> argmax(problem.regions, problem.argmax, tile,
                                                    list.slots, WithArgmax ? space.positions : space.values,
                                                    space.transposed, job.bypass_cache);
  StripPooler<Real, WithArgmax, Source, N> pooler(problem, job, tile, space.rows);
  for (const Strip* strip = list.strips; strip != list.strips + list.count; ++strip) {
    pooler.pool(*strip, {values.row(strip->slot, strip->row), argmax.row(strip->slot, strip->row)});
    values.finish_row(strip->box, strip->slot, strip->row, strip->last);
    if (WithArgmax) argmax.finish_row(strip->box, strip->slot, strip->row, strip->last);
  }
}

}  // namespace

void pool(const PoolProblem& problem, const Job& job, const StripList& list, Workspace& space) {
  with_element(problem.regions.element, [&](auto type) {
    using T = decltype(type);
    for_tiles<T>(problem.regions, problem.map, problem.features, job, space, [&](const auto& tile) {
      if (problem.argmax == nullptr) {
        pool_strips<T, false>(problem, job, list, tile, space);
      } else {
        pool_strips<T, true>(problem, job, list, tile, space);
      }
    });
  });
}

}  // namespace roipool::cpu::ROIPOOL_ISA
