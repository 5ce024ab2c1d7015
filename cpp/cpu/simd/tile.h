// How forward kernels read a job's window and write its bins, whatever the layout and type.
#pragma once

#include "cpu/planning/jobs.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {

// A channels-last view of a window, read N lanes at a time. Lanes past `channels` hold anything.
template <class Source, int N>
struct Tile {
  Source* data;
  int64_t row_stride, cell_stride;
  int32_t top, left;
  int64_t first_channel;
  int channels;
  int64_t bin_stride = 0;  // 0 unless each bin has channels of its own

  int width() const { return static_cast<int>(round_up(channels, N)); }
  // In this order, a loop along a row has one multiplication and one addition left.
  Source* at(int32_t y, int32_t x) const {
    return data + ((y - top) * row_stride - left * cell_stride + x * cell_stride);
  }
};

// A compact block that holds the job's window and channels. A cell's bins are adjacent in the block
// if they are adjacent in the features.
template <class Real>
Tile<Real, kLanes<Real>> tile_over(Real* block, const Regions& regions, const Job& job) {
  const int64_t width = round_up(job.channels, kLanes<Real>);
  const Window& window = job.window;
  const int64_t cell_stride = regions.channels_last ? width * regions.depth : width;
  const int64_t bin_stride = regions.channels_last ? width : width * window.cells();
  return {block,          window.x.size() * cell_stride,
          cell_stride,    window.y.begin,
          window.x.begin, job.first_channel,
          job.channels,   regions.depth > 1 ? bin_stride : 0};
}

// The job's image and channels, as the first bin sees them.
template <class T, class Void>
Slice<T> image_slice(Void* features, const Regions& regions, const MapShape& map, const Job& job) {
  auto image = slice_of<T>(features, regions.with_feature_channels(), job.image, map.cells(),
                           job.first_channel * regions.depth, job.channels);
  image.strides.channel *= regions.depth;
  return image;
}

// Calls body(top row, first cell, cells) for runs of the window's cells that are adjacent in the
// map.
template <class Body>
void for_runs(const Window& window, const MapShape& map, const Body& body) {
  constexpr int32_t kCellsInCache = 1024;
  const int32_t width = window.x.size();
  const int32_t rows = width == map.width ? greater(kCellsInCache / greater(width, 1), 1) : 1;
  for (int32_t y = window.y.begin; y < window.y.end; y += rows) {
    body(y, int64_t{y} * map.width + window.x.begin,
         int64_t{lesser(rows, window.y.end - y)} * width);
  }
}

// Calls body(slice, its cells, their lanes in the tile) for pieces that together are the compact
// tile.
template <class T, class AnyTile, class Body>
void for_pieces(const Regions& regions, const MapShape& map, const Slice<T>& image,
                const Window& window, const AnyTile& tile, const Body& body) {
  for_runs(window, map, [&](int32_t y, int64_t first_cell, int64_t cells) {
    const Slice<T> run = image.from_cell(first_cell);
    auto* const lanes = tile.at(y, window.x.begin);
    if (regions.depth > 1 && regions.channels_last) {
      // A cell is [channel][bin], like a small image with its channels first.
      for (int64_t i = 0; i < cells; ++i) {
        body(Slice<T>{run.at(i, 0), {1, regions.depth}, run.channels}, regions.depth,
             lanes + i * tile.cell_stride);
      }
    } else {
      for (int64_t bin = 0; bin < regions.depth; ++bin) {
        body(run.from_cell(bin * map.cells()), cells, lanes + bin * tile.bin_stride);
      }
    }
  });
}

template <class T, class Real, int N>
void pack_window(const Regions& regions, const MapShape& map, const Slice<const T>& image,
                 const Window& window, const Tile<Real, N>& tile) {
  for_pieces(regions, map, image, window, tile,
             [&](const Slice<const T>& piece, int64_t cells, Real* lanes) {
               pack(piece, cells, lanes, tile.width());
             });
}

// Calls body(tile) for tiles that together hold the job's channels.
template <class T, class Body>
void for_tiles(const Regions& regions, const MapShape& map, const void* features, const Job& job,
               Workspace& space, const Body& body) {
  using Real = RealOf<T>;
  constexpr int N = kLanes<Real>;
  const Window& window = job.window;
  const auto image = image_slice<const T>(features, regions, map, job);
  const int64_t cell_stride = image.strides.cell;
  if (job.access == Access::kInPlace) {
    body(Tile<const T, N>{image.data, map.width * cell_stride, cell_stride, 0, 0, job.first_channel,
                          job.channels});
  } else if (job.access == Access::kScalar) {
    for (int c = 0; c < job.channels; ++c) {
      body(Tile<const T, 1>{image.at(0, c), map.width * cell_stride, cell_stride, 0, 0,
                            job.first_channel + c, 1,
                            regions.depth > 1 ? image.strides.channel / regions.depth : 0});
    }
  } else {
    Real* const block =
        space.tile.reserve<Real>(window.cells() * round_up(job.channels, N) * regions.depth);
    pack_window(regions, map, image, window, tile_over(block, regions, job));
    body(tile_over<const Real>(block, regions, job));
  }
  finish_streams();
}

// Takes rows of bins, [bin][lane], and writes them out in the result's layout and type.
template <class T, class Lane>
class BinWriter {
 public:
  template <class AnyTile>
  BinWriter(const Regions& regions, void* result, const AnyTile& tile, int32_t slots,
            Scratch& staging, Scratch& transposed, bool bypass_cache)
      : regions_(regions),
        result_(result),
        first_channel_(tile.first_channel),
        channels_(tile.channels),
        width_(tile.width()),
        whole_boxes_(moves_whole_boxes(regions)),
        staging_(staging.reserve<Lane>((whole_boxes_ ? slots * regions.bins() : regions.bins_x) *
                                       width_)),
        transposed_(transposed),
        bypass_cache_(bypass_cache) {}

  // Boxes that are in progress at the same time have different slots.
  Lane* row(int32_t slot, int32_t row) const {
    if (!whole_boxes_) return staging_;
    return staging_ + (slot * regions_.bins() + int64_t{row} * regions_.bins_x) * width_;
  }

  // Runs of channels that are not whole lines cannot be streamed, so their lines must be fetched.
  ROIPOOL_INLINE void prefetch_row(int64_t box, int32_t index) const {
    if (!bypass_cache_ || !regions_.channels_last || regions_.channels % kLine<T> == 0) return;
    const auto target =
        slice_of<T>(result_, regions_, box, regions_.bins(), first_channel_, channels_);
    for (int32_t q = 0; q < regions_.bins_x; ++q) {
      prefetch<Cache::kSecond>(target.at(int64_t{index} * regions_.bins_x + q, 0), channels_);
    }
  }

  void finish_row(int64_t box, int32_t slot, int32_t index, bool is_last) const {
    const int64_t bins = regions_.bins();
    const auto target = slice_of<T>(result_, regions_, box, bins, first_channel_, channels_);
    if (!whole_boxes_) {
      unpack(staging_, width_, regions_.bins_x, target.from_cell(int64_t{index} * regions_.bins_x),
             bypass_cache_);
    } else if (is_last) {
      // The box's channels are adjacent in the result: transpose in cache, then write one run.
      auto* const planes = transposed_.reserve<Lane>(bins * channels_);
      unpack(row(slot, 0), width_, bins, Slice<Lane>{planes, target.strides, channels_}, false);
      store_run(planes, bins * channels_, target.data, bypass_cache_);
    }
  }

 private:
  const Regions& regions_;
  void* result_;
  int64_t first_channel_;
  int channels_, width_;
  bool whole_boxes_;
  Lane* staging_;
  Scratch& transposed_;
  bool bypass_cache_;
};

template <class Lane>
ROIPOOL_INLINE void fill(Lane* lanes, int64_t count, Lane value) {
  for (int64_t i = 0; i < count; ++i) lanes[i] = value;
}

}  // namespace roipool::cpu::ROIPOOL_ISA
