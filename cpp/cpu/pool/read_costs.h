// Estimates how many cells each way of pooling a strip reads. The schedule picks the cheapest way.
//
// - From its cells: every cell of every bin.
// - From columns: each column's maximum over the strip's rows, and then one value for each column
//   of each bin. Strips that start on the same row can extend the same columns.
// - With bands, a column reads one value in place of each whole band of its rows.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/runtime/tuning.h"

namespace roipool::cpu {

struct ReadCosts {
  int32_t band_height = 0;  // 0 without bands

  // A column takes about `band_height + height / band_height` reads, which is least when
  // `band_height` is the square root of `height`.
  static ReadCosts with_bands_for(double height) {
    return {std::max(static_cast<int32_t>(std::sqrt(height)), 3)};
  }

  // On average, `band_height - 1` of a column's rows lie outside its whole bands.
  double of_column(int32_t height) const {
    if (band_height == 0 || height < band_height) return height;
    const int32_t loose_rows = band_height - 1;
    return loose_rows + static_cast<double>(height - loose_rows) / band_height;
  }

  // The cost of one column of a strip that shares nothing. The column's maximum is also stored and
  // read back.
  double of_own_column(int32_t height) const { return of_column(height) + 2; }

  bool prefers_own_columns(int32_t height) const { return of_own_column(height) < height; }

  // A strip whose columns are ready reads one value for each column, however tall the strip is.
  double saved_by_sharing(int32_t height, int32_t columns_read) const {
    return columns_read * (std::min<double>(height, of_own_column(height)) - 1);
  }

  double of_shared_columns(int32_t height, int32_t columns) const {
    return tuning().column_read_cost * columns * of_column(height);
  }

  // Whether bands save more reads than finding their maxima costs, when strips of this height cover
  // `cells` cells in all.
  bool bands_repay(double height, double cells, int64_t window_cells) const {
    if (height < 3 * band_height) return false;
    const double saved = cells * (1 - of_column(static_cast<int32_t>(height)) / height);
    return saved >= tuning().column_read_cost * static_cast<double>(window_cells);
  }
};

}  // namespace roipool::cpu
