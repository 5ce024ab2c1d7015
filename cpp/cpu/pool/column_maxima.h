// The maximum of each column of a tile over a strip's rows. A bin's maximum is then the greatest of
// its columns' maxima.
//
// The rows of the window are also cut into bands of equal height, whose maxima are worked out
// once. A tall column then reads its first rows, the whole bands in it, and its last rows.
#pragma once

#include "cpu/pool/maxima.h"
#include "cpu/pool/pool.h"
#include "cpu/simd/tile.h"

namespace roipool::cpu::ROIPOOL_ISA {

// A tile, and the argmax that each of its cells has.
template <class Real, class Source, int N>
struct NumberedTile : Tile<const Source, N> {
  using Positions = Vector<IntegerLike<Real>, N>;

  int64_t map_width, first_position;

  ROIPOOL_INLINE Positions position(int32_t y, int32_t x) const {
    return broadcast<Positions>(static_cast<IntegerLike<Real>>(first_position + y * map_width + x));
  }
};

// How many vectors of channels are pooled at once: as many as fit in the registers, of which
// AVX-512 has 32 and the other sets are taken to have 16.
template <int N, bool WithArgmax>
constexpr int kMaximaVectors = N == 1 ? 1 : (WithArgmax && kVectorBytes < 64 ? 4 : 8);

template <class Real, bool WithArgmax, class Source, int N>
class ColumnMaxima {
 public:
  ColumnMaxima(const NumberedTile<Real, Source, N>& tile, const Window& window,
               const StripList& list, Workspace& space)
      : tile_(tile),
        window_columns_(window.x),
        width_(tile.width()),
        stride_(lesser<int64_t>(tile.cell_stride, width_)),
        scratch_(space.columns),
        band_height_(list.band_height),
        ring_size_(list.bands),
        ring_(reserve(space.bands, int64_t{list.bands} * window.x.size())) {}

  // Extends the column maxima down to the strip's last row. Returns whether the maxima can be used.
  bool extend(const Strip& strip) {
    if (strip.restart) {
      columns_ = reserve(scratch_, strip.shared.size());
      first_column_ = strip.shared.begin;
      next_row_ = strip.y.begin;
      usable_ = true;
    }
    const Range rows{next_row_, strip.y.end};
    next_row_ = rows.end;
    if (usable_ && !rows.empty()) {
      usable_ = reduce(reads_for(strip.y.begin, rows), strip.shared, strip.restart,
                       column(strip.shared.begin));
    }
    return usable_;
  }

  // Pools one bin from the maxima of columns `x`. A column stores the position at which its
  // maximum's row starts, so the column's x is added here.
  ROIPOOL_INLINE void pool(Range x, Lanes<Real> bin) const {
    for_vector_groups<kVectors, N>(width_, [&](auto vectors, int channel) ROIPOOL_LAMBDA {
      Lanes<Real> next = column(x.begin) + channel;
      auto shift = broadcast<typename Group<1>::Positions>(x.begin);
      Group<decltype(vectors)::value> maxima(next, shift);
      for (int32_t left = x.size() - 1; left > 0; --left) {
        maxima.merge(next = next + stride_, shift += 1);
      }
      maxima.save(bin + channel);
    });
  }

 private:
  template <int K>
  using Group = Maxima<Real, N, K, WithArgmax>;
  using Mask = typename Group<1>::Mask;
  static constexpr int kVectors = kMaximaVectors<N, WithArgmax>;

  // What one column reads, from the top down.
  struct Reads {
    Range rows_above;
    int32_t first_in_ring, bands;
    Range rows_below;
  };

  Lanes<Real> reserve(Scratch& scratch, int64_t cells) const {
    auto* const values = scratch.reserve<Real>(2 * cells * width_);
    return {values, reinterpret_cast<IntegerLike<Real>*>(values + cells * width_)};
  }

  ROIPOOL_INLINE Lanes<Real> column(int32_t x) const {
    return columns_ + (x - first_column_) * stride_;
  }

  ROIPOOL_INLINE Lanes<Real> band(int32_t in_ring, int32_t x) const {
    return ring_ + (int64_t{in_ring} * window_columns_.size() * width_ +
                    (x - window_columns_.begin) * stride_);
  }

  // Bands are reduced on first use. Strips come from the top down, so the ring still holds every
  // band from the current strip's top row on.
  Reads reads_for(int32_t strip_top, Range rows) {
    const Reads without_bands{rows, 0, 0, {}};
    if (ring_size_ == 0) return without_bands;
    const auto first_from = [&](int32_t y) {
      return static_cast<int32_t>(ceil_div(y, band_height_));
    };
    const Range bands{first_from(rows.begin), rows.end / band_height_};
    next_band_ = greater(next_band_, first_from(strip_top));
    for (; next_band_ < bands.end; ++next_band_) {
      const Reads own_rows{{next_band_ * band_height_, (next_band_ + 1) * band_height_}, 0, 0, {}};
      const Lanes<Real> target = band(next_band_ % ring_size_, window_columns_.begin);
      if (!reduce(own_rows, window_columns_, true, target)) {
        ring_size_ = 0;
        return without_bands;
      }
    }
    if (bands.empty()) return without_bands;
    return {{rows.begin, bands.begin * band_height_},
            bands.begin % ring_size_,
            bands.size(),
            {bands.end * band_height_, rows.end}};
  }

  // Takes the rows and bands of `reads` into the maxima of columns `x`, which are at `target`. A
  // restart discards what `target` held. Returns false if bins cannot be pooled from these maxima:
  // merging columns loses NaNs and, without an argmax, forgets whether 0 or -0 came first.
  __attribute__((noinline)) bool reduce(const Reads reads, Range x, bool restart,
                                        Lanes<Real> target) const {
    // Where no other job's channels lie between the columns, the columns form one long run of
    // lanes.
    const int32_t run = stride_ == tile_.cell_stride ? x.size() : 1;
    const auto lanes = static_cast<int>((run - 1) * stride_ + width_);
    Mask unusual{};
    for (int32_t left = x.begin; left < x.end; left += run, target = target + run * stride_) {
      const auto reduce_at = [&](auto vectors, int lane) ROIPOOL_LAMBDA {
        unusual |=
            reduce_lanes<decltype(vectors)::value>(reads, left, lane, restart, target + lane);
      };
      for_vector_groups<kVectors, N>(lanes / N * N, reduce_at);
      if (lanes % N != 0) reduce_at(Count<1>{}, lanes - N);  // taking a cell twice changes nothing
    }
    return !any(unusual);
  }

  // Does the work of `reduce` for K vectors that start `lane` lanes after column `x`. Returns a
  // mask that is set where a NaN or a negative zero rules out merging the columns.
  template <int K>
  ROIPOOL_INLINE Mask reduce_lanes(const Reads& reads, int32_t x, int lane, bool restart,
                                   Lanes<Real> target) const {
    const int32_t top = reads.rows_above.begin;
    Group<K> maxima =
        restart ? Group<K>(tile_.at(top, x) + lane, tile_.position(top, 0)) : Group<K>(target);
    Mask unusual{};
    const auto take_rows = [&](Range rows) ROIPOOL_LAMBDA {
      for (int32_t y = rows.begin; y < rows.end; ++y) {
        unusual |= maxima.take(tile_.at(y, x) + lane, tile_.position(y, 0));
      }
    };
    take_rows(reads.rows_above);
    for (int32_t i = 0, in_ring = reads.first_in_ring; i < reads.bands; ++i) {
      maxima.take(band(in_ring, x) + lane);
      if (++in_ring == ring_size_) in_ring = 0;
    }
    take_rows(reads.rows_below);
    maxima.save(target);
    return WithArgmax ? unusual : unusual | maxima.negative_zeros();
  }

  const NumberedTile<Real, Source, N> tile_;
  const Range window_columns_;
  const int width_;
  const int64_t stride_;  // lanes from one column to the next

  Scratch& scratch_;
  Lanes<Real> columns_{};
  int32_t first_column_ = 0, next_row_ = 0;
  bool usable_ = false;

  const int32_t band_height_;
  int32_t ring_size_, next_band_ = 0;
  const Lanes<Real> ring_;
};

}  // namespace roipool::cpu::ROIPOOL_ISA
