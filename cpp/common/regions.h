// Shapes shared by the operators that read boxes from feature maps.
#pragma once

#include "common/element.h"

namespace roipool {

constexpr int kMaxLevels = 32;
constexpr int32_t kMaxBins = 4096;
constexpr int32_t kMaxMapSide = 1 << 24;

// A rectangle of cells.
struct Window {
  Range y, x;

  ROIPOOL_INLINE bool empty() const { return y.empty() || x.empty(); }
  ROIPOOL_INLINE int64_t cells() const { return empty() ? 0 : int64_t{y.size()} * x.size(); }
};

ROIPOOL_INLINE bool overlap(const Window& a, const Window& b) {
  return overlap(a.y, b.y) && overlap(a.x, b.x);
}

// Element strides inside one image, or inside one box of a result (whose cells are its bins).
struct Strides {
  int64_t cell, channel;
};

// The `images` maps of one batch entry. They hold fewer than 2^31 cells in all.
struct MapShape {
  int64_t images;
  int32_t height, width;

  ROIPOOL_INLINE int64_t cells() const { return int64_t{height} * width; }
  ROIPOOL_INLINE Window whole() const { return {{0, height}, {0, width}}; }
  ROIPOOL_INLINE bool has_image(int32_t image) const { return image >= 0 && image < images; }
};

// The pooled side of an operator: [batch, rois, bins_y, bins_x, channels], or channels first.
struct Regions {
  Element element;
  bool channels_last;
  int64_t batch, rois, channels;
  int32_t bins_y, bins_x;
  // How many channels of the features go with each channel of the result: 1, or `bins()` if each
  // bin has its own channel.
  int64_t depth = 1;

  ROIPOOL_INLINE Regions with_feature_channels() const {
    return {element, channels_last, batch, rois, channels * depth, bins_y, bins_x};
  }
  ROIPOOL_INLINE int64_t boxes() const { return batch * rois; }
  ROIPOOL_INLINE int64_t bins() const { return int64_t{bins_y} * bins_x; }
  ROIPOOL_INLINE int64_t size() const { return boxes() * bins() * channels; }
  ROIPOOL_INLINE int64_t size(const MapShape& map) const {
    return batch * map.images * map.cells() * channels * depth;
  }
  ROIPOOL_INLINE Strides strides(int64_t cells) const {
    return channels_last ? Strides{channels, 1} : Strides{1, cells};
  }

  // Where a channel's first cell lies, in the `item`th image or box of `cells` cells.
  ROIPOOL_INLINE int64_t offset(int64_t item, int64_t cells, int64_t channel) const {
    return item * cells * channels + channel * strides(cells).channel;
  }
};

// A workspace of `size` bytes for each batch entry.
struct Bytes {
  void* data;
  int64_t size;
};

// What a backward pass on a GPU needs beside its problem.
struct TileWork {
  int64_t images;        // the number of images in one batch entry
  const int32_t* order;  // [batch, rois]: the boxes by rising image. Not read if `images` is 1.
  int32_t* starts;       // [batch, images + 1]: a workspace, for where each image's boxes begin
  Bytes plan;            // a workspace for splitting crowded tiles; of any size, even 0
};

enum class BoxKind : std::uint8_t {
  kBlank,      // padding, or no cells: the result is 0
  kNotFinite,  // the result is NaN
  kLive,
};

template <class Real>
ROIPOOL_INLINE Real fill_value(BoxKind kind) {
  return kind == BoxKind::kNotFinite ? not_a_number<Real>() : Real{0};
}

}  // namespace roipool
