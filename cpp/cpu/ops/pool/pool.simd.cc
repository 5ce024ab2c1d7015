#include "cpu/ops/pool/maxima.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/tile.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Pools strips from one tile.
template <class Real, bool WithArgmax, class Source, int N>
class StripPooler {
 public:
  StripPooler(const PoolProblem& problem, const Job& job, const StripList& list,
              const Tile<const Source, N>& tile, Workspace& space)
      : tile_(tile),
        window_(job.window),
        width_(tile.width()),
        column_stride_(lesser<int64_t>(tile.cell_stride, width_)),
        bins_(problem.regions.bins_x),
        map_width_(problem.map.width),
        first_position_(job.image % greater<int64_t>(problem.map.images, 1) * problem.map.cells()),
        column_scratch_(space.columns),
        band_height_(list.band_height),
        ring_size_(list.bands),
        ring_(reserve(space.bands, int64_t{list.bands} * job.window.x.size())) {}

  void pool(const Strip& strip, Lanes<Real> bins) {
    const bool shares = !strip.shared.empty() && extend_columns(strip);
    for (int32_t q = 0; q < bins_; ++q, bins = bins + width_) {
      const Range x = strip.columns[q];
      if (strip.y.empty() || x.empty()) {
        fill(bins.values, width_, fill_value<Real>(strip.kind));
        if (WithArgmax) fill<IntegerLike<Real>>(bins.positions, width_, -1);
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
    return broadcast<Positions>(
        static_cast<IntegerLike<Real>>(first_position_ + y * map_width_ + x));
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
      Group<decltype(vectors)::value> maxima(tile_.at(y.begin, x.begin) + channel,
                                             position(y.begin, x.begin));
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
    return columns_ + (x - first_column_) * column_stride_;
  }

  // A column holds the positions of its maxima's rows, to which its own x is added here.
  ROIPOOL_INLINE void from_columns(Range x, Lanes<Real> bin) const {
    for_vector_groups<kMaxVectors, N>(width_, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
      Lanes<Real> next = column(x.begin) + channel;
      auto shift = broadcast<Positions>(x.begin);
      Group<decltype(vectors)::value> maxima(next, shift);
      for (int32_t left = x.size() - 1; left > 0; --left) {
        maxima.merge(next = next + column_stride_, shift += 1);
      }
      maxima.save(bin + channel);
    });
  }

  Lanes<Real> reserve(Scratch& scratch, int64_t cells) const {
    auto* const values = scratch.reserve<Real>(2 * cells * width_);
    return {values, reinterpret_cast<IntegerLike<Real>*>(values + cells * width_)};
  }

  // A band's maxima, from the window's first column.
  ROIPOOL_INLINE Lanes<Real> band(int32_t slot) const {
    return ring_ + int64_t{slot} * window_.x.size() * width_;
  }

  // Takes the maxima of columns `x` over `rows` into `target`, reading `bands` in place of their
  // rows. Returns false if they cannot be merged: that loses NaNs and, without positions, which of
  // two zeros came first.
  __attribute__((noinline)) bool reduce_columns(Range rows, Range bands, Range x, bool restart,
                                                Lanes<Real> target) const {
    const Range skipped = bands.empty()
                              ? Range{rows.end, rows.end}
                              : Range{bands.begin * band_height_, bands.end * band_height_};
    const int32_t first_slot = ring_size_ == 0 ? 0 : bands.begin % ring_size_;
    // Where no other job's channels lie between the columns, they are one long run of lanes.
    const int32_t run = column_stride_ == tile_.cell_stride ? x.size() : 1;
    const auto lanes = static_cast<int>((run - 1) * column_stride_ + width_);
    Mask unusual{};
    for (int32_t left = x.begin; left < x.end;
         left += run, target = target + run * column_stride_) {
      const auto reduce = [&](auto vectors, int lane) ROIPOOL_LAMBDA {
        using Columns = Group<decltype(vectors)::value>;
        Columns maxima = restart
                             ? Columns(tile_.at(rows.begin, left) + lane, position(rows.begin, 0))
                             : Columns(target + lane);
        const auto take_rows = [&](int32_t begin, int32_t end) ROIPOOL_LAMBDA {
          for (int32_t y = begin; y < end; ++y) {
            unusual |= maxima.take(tile_.at(y, left) + lane, position(y, 0));
          }
        };
        take_rows(rows.begin, skipped.begin);
        const int64_t offset = (left - window_.x.begin) * column_stride_ + lane;
        for (int32_t i = bands.size(), slot = first_slot; i > 0; --i) {
          maxima.take(band(slot) + offset);
          if (++slot == ring_size_) slot = 0;
        }
        take_rows(skipped.end, rows.end);
        if (!WithArgmax) unusual |= maxima.negative_zeros();
        maxima.save(target + lane);
      };
      for_vector_groups<kMaxVectors, N>(lanes / N * N, reduce);
      if (lanes % N != 0) reduce(Count<1>{}, lanes - N);  // taking a cell twice changes nothing
    }
    return !any(unusual);
  }

  // The whole bands within `rows`, reduced on first use. Strips come from the top down, so the
  // ring still holds every band from the current strip's top row on.
  Range bands_within(int32_t top, Range rows) {
    if (ring_size_ == 0) return {};
    const auto first_from = [&](int32_t y) {
      return static_cast<int32_t>(ceil_div(y, band_height_));
    };
    const Range bands{first_from(rows.begin), rows.end / band_height_};
    for (next_band_ = greater(next_band_, first_from(top)); next_band_ < bands.end; ++next_band_) {
      const Range y{next_band_ * band_height_, (next_band_ + 1) * band_height_};
      if (!reduce_columns(y, {}, window_.x, true, band(next_band_ % ring_size_))) {
        ring_size_ = 0;
        return {};
      }
    }
    return bands;
  }

  // Brings the columns' maxima down to the strip's last row. Returns whether they can be used.
  bool extend_columns(const Strip& strip) {
    if (strip.restart) {
      columns_ = reserve(column_scratch_, strip.shared.size());
      first_column_ = strip.shared.begin;
      next_row_ = strip.y.begin;
      usable_ = true;
    }
    const Range rows{next_row_, strip.y.end};
    next_row_ = rows.end;
    if (usable_ && !rows.empty()) {
      usable_ = reduce_columns(rows, bands_within(strip.y.begin, rows), strip.shared, strip.restart,
                               column(strip.shared.begin));
    }
    return usable_;
  }

  const Tile<const Source, N> tile_;
  const Window window_;
  const int width_;
  const int64_t column_stride_;
  const int32_t bins_;
  const int64_t map_width_, first_position_;

  Scratch& column_scratch_;
  Lanes<Real> columns_{};
  int32_t first_column_ = 0, next_row_ = 0;
  bool usable_ = false;

  const int32_t band_height_;
  int32_t ring_size_, next_band_ = 0;
  const Lanes<Real> ring_;
};

template <class T, bool WithArgmax, class Source, int N>
void pool_strips(const PoolProblem& problem, const Job& job, const StripList& list,
                 const Tile<const Source, N>& tile, Workspace& space) {
  using Real = RealOf<T>;
  const BinWriter<T, Real> values(problem.regions, problem.pooled, tile, list.slots, space.values,
                                  space.transposed, job.bypass_cache);
  // Without an argmax this writer is idle, and needs no staging of its own.
  const BinWriter<int32_t, IntegerLike<Real>> argmax(
      problem.regions, problem.argmax, tile, list.slots,
      WithArgmax ? space.positions : space.values, space.transposed, job.bypass_cache);
  StripPooler<Real, WithArgmax, Source, N> pooler(problem, job, list, tile, space);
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
