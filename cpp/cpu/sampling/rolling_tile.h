// Boxes in the order of their top rows need only as many packed rows at a time as the tallest box
// has. So a tile that rolls down a large map stays in cache with several times the channels.
#pragma once

#include "common/sampling/align.h"
#include "cpu/simd/tile.h"

namespace roipool::cpu::ROIPOOL_ISA {

// A tile that holds `rows` rows of the map, from some row at or after `top`. Rows past the end of
// the tile's memory wrap around to its start.
template <class Source, int N>
struct RollingTile : Tile<const Source, N> {
  int32_t rows;

  const Source* at(int32_t y, int32_t x) const {
    return Tile<const Source, N>::at(y - this->top < rows ? y : y - rows, x);
  }
};

template <class Source, int N>
RollingTile<Source, N> rolling(const Tile<const Source, N>& tile, int32_t rows) {
  return {tile, rows};
}

// Calls body(tile, i) for `count` consecutive boxes of the job, with tiles that hold the box.
template <class T, class Body>
void for_boxes(const AlignProblem& problem, const Job& job, const int64_t* boxes, int64_t count,
               Workspace& space, const Body& body) {
  using Real = RealOf<T>;
  const Regions& regions = problem.regions;
  const AlignLevel& level = problem.levels[job.level];
  const int32_t rows = job.rolling_rows;
  if (rows == 0) {
    return for_tiles<T>(regions, level.map, level.data, job, space, [&](const auto& tile) {
      for (int64_t i = 0; i < count; ++i) body(rolling(tile, kMaxMapSide), i);
    });
  }
  const auto image = image_slice<const T>(level.data, regions, level.map, job);
  Real* const block = space.tile.reserve<Real>(int64_t{rows} * job.window.x.size() *
                                               round_up(job.channels, kLanes<Real>));
  auto written = tile_over(block, regions, job);
  auto read = rolling(tile_over<const Real>(block, regions, job), rows);
  int32_t next_row = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Range y = job.footprints[boxes[i]].window.y;
    read.top = y.begin / rows * rows;
    for (next_row = greater(next_row, y.begin); next_row < y.end; ++next_row) {
      written.top = next_row / rows * rows;
      pack_window(regions, level.map, image, {{next_row, next_row + 1}, job.window.x}, written);
    }
    body(read, i);
  }
  finish_streams();
}

}  // namespace roipool::cpu::ROIPOOL_ISA
