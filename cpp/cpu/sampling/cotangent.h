// How backward kernels read the cotangent of a job's boxes, whatever the layout and type.
#pragma once

#include "cpu/simd/tile.h"

namespace roipool::cpu::ROIPOOL_ISA {

// Some rows of a box's bins.
struct BoxRows {
  int64_t box;
  Range rows;
};

// A box's rows of bins, without the leading and trailing rows that read nothing in the window.
template <class Bins>
ROIPOOL_INLINE BoxRows rows_in_window(const Regions& regions, int64_t box, const Bins& bins) {
  Range rows{0, regions.bins_y};
  while (!rows.empty() && !bins.has_row(rows.end - 1)) --rows.end;
  while (!rows.empty() && !bins.has_row(rows.begin)) ++rows.begin;
  return {box, rows};
}

// Calls body(p, q, lanes) for each bin of `own`. Boxes are not visited in the order of their
// cotangents, so each bin also prefetches the cotangent of a bin that is read later, in this box or
// in `next`.
template <class T, class AnyTile, class Body>
ROIPOOL_INLINE void for_cotangent_bins(const Regions& regions, const void* pooled,
                                       const AnyTile& tile, const BoxRows own, const BoxRows next,
                                       Scratch& scratch, const Body& body) {
  using Real = RealOf<T>;
  const int channels = tile.channels;
  const auto width = static_cast<int>(round_up(channels, kLanes<Real>));
  const int64_t columns = regions.bins_x;
  const auto from_row = [&](int64_t box, int32_t p) {
    return slice_of<const T>(pooled, regions, box, regions.bins(), tile.first_channel, channels)
        .from_cell(p * columns);
  };
  const bool whole_boxes = moves_whole_boxes(regions);
  const int64_t ahead_step = whole_boxes ? channels : regions.strides(regions.bins()).cell;
  Real* const staging = scratch.reserve<Real>((whole_boxes ? regions.bins() : columns) * width);
  if (whole_boxes && !own.rows.empty()) {
    // Transposing takes whole vectors of bins.
    const int64_t end =
        lesser(greater<int64_t>(own.rows.end * columns, kLanes<Real>), regions.bins());
    const int64_t first = clip<int64_t>(end - kLanes<Real>, 0, own.rows.begin * columns);
    pack(from_row(own.box, 0).from_cell(first), end - first, staging + first * width, width);
  }
  for (int32_t p = own.rows.begin; p < own.rows.end; ++p) {
    const Real* lanes = staging;
    const T* ahead = nullptr;
    if (whole_boxes) {
      lanes += p * columns * width;
      ahead = from_row(next.box, 0).data + p * columns * channels;
    } else {
      pack(from_row(own.box, p), columns, staging, width);
      ahead =
          (p + 1 < own.rows.end ? from_row(own.box, p + 1) : from_row(next.box, next.rows.begin))
              .data;
    }
    for (int32_t q = 0; q < columns; ++q, lanes += width, ahead += ahead_step) {
      prefetch<Cache::kSecond>(ahead, channels);
      body(p, q, lanes);
    }
  }
}

}  // namespace roipool::cpu::ROIPOOL_ISA
