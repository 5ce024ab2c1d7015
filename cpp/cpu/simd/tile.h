// How forward kernels read a job's window and write its bins, whatever the layout and type.
#pragma once

#include "cpu/jobs.h"
#include "cpu/simd/blocks.h"

namespace roipool::cpu::ROIPOOL_ISA {

// A channels-last view of a window, read N lanes at a time. Lanes past `channels` hold anything.
template <class Source, int N>
struct Tile {
  static constexpr int kVectorLanes = N;

  const Source* data;
  int64_t row_stride, cell_stride;
  int32_t top, left;
  int64_t first_channel;
  int channels;

  int width() const { return static_cast<int>(round_up(channels, N)); }
  const Source* at(int32_t y, int32_t x) const {
    return data + (y - top) * row_stride + (x - left) * cell_stride;
  }
};

// Calls body(tile) for tiles that together hold the job's channels.
template <class T, class Body>
void for_tiles(const Regions& regions, const MapShape& map, const void* features, const Job& job,
               const Workspace& space, const Body& body) {
  using Real = RealOf<T>;
  constexpr int N = kLanes<Real>;
  const Window& window = job.window;
  const auto image =
      slice_of<const T>(features, regions, job.image, map.cells(), job.first_channel, job.channels);
  const int64_t cell_stride = image.strides.cell;
  if (job.access == Access::kInPlace) {
    body(Tile<T, N>{image.data, map.width * cell_stride, cell_stride, 0, 0, job.first_channel,
                    job.channels});
  } else if (job.access == Access::kScalar) {
    for (int c = 0; c < job.channels; ++c) {
      body(Tile<T, 1>{image.at(0, c), map.width * cell_stride, cell_stride, 0, 0,
                      job.first_channel + c, 1});
    }
  } else {
    const auto width = static_cast<int>(round_up(job.channels, N));
    const int64_t row_stride = int64_t{window.x.size()} * width;
    auto* const block = reinterpret_cast<Real*>(space.tile);
    for (int32_t y = window.y.begin; y < window.y.end; ++y) {
      pack(image.from_cell(int64_t{y} * map.width + window.x.begin), window.x.size(),
           block + (y - window.y.begin) * row_stride, width);
    }
    body(Tile<Real, N>{block, row_stride, width, window.y.begin, window.x.begin, job.first_channel,
                       job.channels});
  }
  finish_streams();
}

// Takes the bins of a box in order, and writes them out in the result's layout and type.
template <class T, class Lane>
class BinWriter {
 public:
  template <class AnyTile>
  BinWriter(const Regions& regions, void* result, const AnyTile& tile, std::byte* staging,
            bool bypass_cache)
      : regions_(regions),
        result_(result),
        first_channel_(tile.first_channel),
        channels_(tile.channels),
        width_(tile.width()),
        // Channels last, a few bins stay in the first-level cache; transposing needs many.
        capacity_((regions.channels_last ? kStagingBytes / 16 : kStagingBytes) /
                  (width_ * static_cast<int64_t>(sizeof(Lane)))),
        staging_(reinterpret_cast<Lane*>(staging)),
        bypass_cache_(bypass_cache) {}

  void start(int64_t box) {
    target_ = slice_of<T>(result_, regions_, box, regions_.bins(), first_channel_, channels_);
  }

  // Where the next bin's lanes go.
  Lane* next() {
    if (waiting_ == capacity_) flush();
    return staging_ + width_ * waiting_++;
  }

  void fill_next(Lane value) {
    Lane* const lanes = next();
    for (int c = 0; c < width_; ++c) lanes[c] = value;
  }

  void flush() {
    unpack(staging_, width_, waiting_, target_, bypass_cache_);
    target_ = target_.from_cell(waiting_);
    waiting_ = 0;
  }

 private:
  const Regions& regions_;
  void* result_;
  int64_t first_channel_;
  int channels_, width_;
  int64_t capacity_, waiting_ = 0;
  Lane* staging_;
  bool bypass_cache_;
  Slice<T> target_{};
};

}  // namespace roipool::cpu::ROIPOOL_ISA
