// Checked views of the buffers that every pooler has.
#pragma once

#include "ffi/buffers.h"

namespace roipool::ffi {

// The last four axes of a feature map or a pooled result.
struct Grid {
  int64_t items, height, width, channels;

  Grid(const Buffer& buffer, bool channels_last)
      : items(from_end(buffer, 4)),
        height(from_end(buffer, channels_last ? 3 : 2)),
        width(from_end(buffer, channels_last ? 2 : 1)),
        channels(from_end(buffer, channels_last ? 1 : 3)) {}
};

// How a call's features and boxes go with its pooled array.
struct Form {
  bool channels_last;
  int box_numbers = 4;
  bool is_position_sensitive = false;     // whether each bin has channels of its own
  DataType map_type = DataType::INVALID;  // set only if it differs from the pooled array's type
};

// Checks the operands of a pooling or aligning call against its pooled buffer.
class RegionBuffers {
 public:
  RegionBuffers(const Buffer& pooled, Form form)
      : batch_(pooled, 4), type_(pooled.element_type()), form_(form) {
    const Grid grid(pooled, form.channels_last);
    require(std::min(grid.height, grid.width) >= 1 && std::max(grid.height, grid.width) <= kMaxBins,
            "the output size", "is out of range");
    regions_ = {element_of(pooled),
                form.channels_last,
                batch_.size(),
                grid.items,
                grid.channels,
                static_cast<int32_t>(grid.height),
                static_cast<int32_t>(grid.width)};
    if (form.is_position_sensitive) regions_.depth = regions_.bins();
  }

  const Regions& regions() const { return regions_; }

  MapShape map_shape(const Buffer& map) const {
    const Grid grid(map, regions_.channels_last);
    require(std::max(grid.height, grid.width) <= kMaxMapSide &&
                grid.items <= kMaxIndex / std::max<int64_t>(grid.height * grid.width, 1),
            "the feature map", "is too large");
    return {grid.items, static_cast<int32_t>(grid.height), static_cast<int32_t>(grid.width)};
  }

  // The checked data of a feature map, or of its gradient.
  void* map(const char* name, const Buffer& buffer) const {
    const MapShape shape = map_shape(buffer);
    return grid(name, buffer, form_.map_type == DataType::INVALID ? type_ : form_.map_type,
                shape.images, shape.height, shape.width, feature_channels());
  }

  // The results from the `first`th on are workspaces: `starts`, and then optionally the bytes of
  // the plan, in any shape.
  TileWork tile_work(const Buffer& order, RemainingRets results, size_t first,
                     int64_t images) const {
    require(results.size() <= first + 2, "the workspaces", "are too many");
    // The tiled kernels count boxes, and the bytes of a cell, in 32 bits.
    require(regions_.rois <= kMaxIndex, "boxes", "must be fewer than 2^31 in a batch entry");
    require(feature_channels() <= 1 << 28, "channels", "must be at most 2^28 on CUDA");
    Bytes plan{};
    if (results.size() == first + 2 && regions_.batch > 0) {
      const Buffer bytes = at(results, first + 1);
      plan = {bytes.untyped_data(), static_cast<int64_t>(bytes.size_bytes()) / regions_.batch};
    }
    return {images, per_box("order", order),
            batch_.data<int32_t>("starts", at(results, first), DataType::S32, {images + 1}), plan};
  }

  void* boxes(const Buffer& buffer) const {
    return batch_.data("boxes", buffer, real_type(regions_.element),
                       {regions_.rois, form_.box_numbers});
  }

  const int32_t* per_box(const char* name, const Buffer& buffer) const {
    return batch_.data<int32_t>(name, buffer, DataType::S32, {regions_.rois});
  }

  // The checked data of a buffer that has the pooled array's shape.
  void* per_bin(const char* name, const Buffer& buffer, DataType type) const {
    return grid(name, buffer, type, regions_.rois, regions_.bins_y, regions_.bins_x,
                regions_.channels);
  }

 private:
  int64_t feature_channels() const { return regions_.channels * regions_.depth; }

  void* grid(const char* name, const Buffer& buffer, DataType type, int64_t items, int64_t height,
             int64_t width, int64_t channels) const {
    return regions_.channels_last
               ? batch_.data(name, buffer, type, {items, height, width, channels})
               : batch_.data(name, buffer, type, {items, channels, height, width});
  }

  Batch batch_;
  DataType type_;
  Form form_;
  Regions regions_{};
};

}  // namespace roipool::ffi
