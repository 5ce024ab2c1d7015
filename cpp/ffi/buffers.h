// Checked views of XLA's buffers. An exported function can carry any operands, so kernels rely
// on these checks and not on the ones in Python.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <stdexcept>
#include <string>

#include "common/regions.h"
#include "xla/ffi/api/ffi.h"

namespace roipool::ffi {

using Buffer = xla::ffi::AnyBuffer;
using Output = xla::ffi::Result<Buffer>;
using xla::ffi::DataType;
using xla::ffi::RemainingArgs;
using xla::ffi::RemainingRets;
using xla::ffi::Span;

constexpr int64_t kMaxIndex = std::numeric_limits<int32_t>::max();

// Adds operands and then at least one result to a binding.
template <int Operands, int Results, class Binding>
auto with_buffers(Binding&& binding) {
  if constexpr (Operands > 0) {
    return with_buffers<Operands - 1, Results>(
        std::forward<Binding>(binding).template Arg<Buffer>());
  } else if constexpr (Results > 1) {
    return with_buffers<0, Results - 1>(std::forward<Binding>(binding).template Ret<Buffer>());
  } else {
    return std::forward<Binding>(binding).template Ret<Buffer>();
  }
}

inline void require(bool condition, const char* subject, const char* complaint) {
  if (!condition) throw std::invalid_argument(std::string(subject) + " " + complaint);
}

template <class T>
T value_of(xla::ffi::ErrorOr<T> result) {
  if (result.has_error()) throw std::invalid_argument(result.error().message());
  return result.value();
}

inline Element element_of(const Buffer& buffer) {
  switch (buffer.element_type()) {
    case DataType::F32:
      return Element::kFloat32;
    case DataType::F64:
      return Element::kFloat64;
    case DataType::BF16:
      return Element::kBFloat16;
    case DataType::F16:
      return Element::kFloat16;
    default:
      throw std::invalid_argument("expected float32, float64, bfloat16 or float16");
  }
}

inline DataType real_type(Element element) {
  return element == Element::kFloat64 ? DataType::F64 : DataType::F32;
}

// The length of the `position`th axis from the end.
inline int64_t from_end(const Buffer& buffer, size_t position) {
  const auto dimensions = buffer.dimensions();
  require(position <= dimensions.size(), "an operand", "has too few axes");
  return dimensions[dimensions.size() - position];
}

// The leading axes that every operand and result of a call shares.
class Batch {
 public:
  Batch(const Buffer& buffer, size_t trailing_axes) : axes_(buffer.dimensions()) {
    require(trailing_axes <= axes_.size(), "an operand", "has too few axes");
    axes_ = {axes_.begin(), axes_.size() - trailing_axes};
  }

  int64_t size() const {
    int64_t size = 1;
    for (const int64_t length : axes_) size *= length;
    return size;
  }

  // The data of a buffer that must have this type, and these axes after the batch's.
  template <class T = void>
  T* data(const char* name, const Buffer& buffer, DataType type,
          std::initializer_list<int64_t> trailing) const {
    const auto axes = buffer.dimensions();
    require(buffer.element_type() == type, name, "has the wrong type");
    require(axes.size() == axes_.size() + trailing.size() &&
                std::equal(axes_.begin(), axes_.end(), axes.begin()) &&
                std::equal(trailing.begin(), trailing.end(), axes.begin() + axes_.size()),
            name, "has the wrong shape");
    return static_cast<T*>(buffer.untyped_data());
  }

  // Words in pairs, so that each entry's part is aligned for 64-bit values.
  Bytes workspace(const Buffer& buffer) const {
    const int64_t pairs = from_end(buffer, 2);
    void* const words = data("the workspace", buffer, DataType::S32, {pairs, 2});
    require(reinterpret_cast<std::uintptr_t>(words) % 8 == 0, "the workspace", "is not aligned");
    return {words, 8 * pairs};
  }

 private:
  Span<const int64_t> axes_;
};

// The last four axes of a feature map or a pooled result.
struct Grid {
  int64_t items, height, width, channels;

  Grid(const Buffer& buffer, bool channels_last)
      : items(from_end(buffer, 4)),
        height(from_end(buffer, channels_last ? 3 : 2)),
        width(from_end(buffer, channels_last ? 2 : 1)),
        channels(from_end(buffer, channels_last ? 1 : 3)) {}
};

// The type of a gradient: that of the features, or the one that it is summed in.
enum class Gradient : std::uint8_t { kRounded, kSums };

// The workspace in which a backward pass on CUDA splits its crowded tiles. In the older calls it is
// optional, and shaped as two or more whole gradients.
enum class Room : std::uint8_t { kGradients, kAnySize };

// How a call's features and boxes go with its pooled array.
struct Form {
  bool channels_last;
  int box_numbers = 4;
  bool is_position_sensitive = false;      // whether each bin has channels of its own
  DataType byte_type = DataType::INVALID;  // U8 or PRED, if the features are of that type

  // For features of this buffer's type, if that is a byte.
  Form reading(const Buffer& features) const {
    const DataType type = features.element_type();
    const bool is_byte = type == DataType::U8 || type == DataType::PRED;
    return {channels_last, box_numbers, is_position_sensitive, is_byte ? type : DataType::INVALID};
  }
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

  void* features(const Buffer& buffer) const {
    if (form_.byte_type == DataType::INVALID) return map("features", buffer, type_);
    require(type_ == DataType::F32, "the result", "has the wrong type");
    return map("features", buffer, form_.byte_type);
  }

  void* gradient(const Buffer& buffer, Gradient kind) const {
    return map("the gradient", buffer,
               kind == Gradient::kSums ? real_type(regions_.element) : type_);
  }

  // The results from the `first`th on are workspaces: the starts, and the room.
  TileWork tile_work(const Buffer& order, RemainingRets results, size_t first, int64_t images,
                     Room kind) const {
    require(
        results.size() == first + 2 || (kind == Room::kGradients && results.size() == first + 1),
        "the workspaces", "are too few or too many");
    // Tiles count boxes, and the bytes of a cell, in 32 bits.
    require(regions_.rois <= kMaxIndex, "boxes", "must be fewer than 2^31 in a batch entry");
    require(feature_channels() <= 1 << 28, "channels", "must be at most 2^28 on CUDA");
    const Buffer starts = *value_of(results.get<Buffer>(first));
    TileWork work{images,
                  per_box("order", order),
                  batch_.data<int32_t>("starts", starts, DataType::S32, {images + 1}),
                  {}};
    if (results.size() == first + 1) return work;
    const Buffer room = *value_of(results.get<Buffer>(first + 1));
    if (kind == Room::kAnySize) {
      work.room = batch_.workspace(room);
    } else {
      const int64_t parts = from_end(room, 3);
      const int64_t cells = from_end(room, 2);
      work.room = {batch_.data("partial sums", room, real_type(regions_.element),
                               {parts, cells, feature_channels()}),
                   parts * cells * feature_channels() * real_bytes(regions_.element)};
    }
    return work;
  }

  void* boxes(const Buffer& buffer) const {
    return batch_.data("boxes", buffer, real_type(regions_.element),
                       {regions_.rois, form_.box_numbers});
  }

  const int32_t* per_box(const char* name, const Buffer& buffer) const {
    return batch_.data<int32_t>(name, buffer, DataType::S32, {regions_.rois});
  }

  int32_t* argmax(const Buffer& buffer) const {
    return static_cast<int32_t*>(grid("argmax", buffer, DataType::S32, regions_.rois,
                                      regions_.bins_y, regions_.bins_x, regions_.channels));
  }

  uint16_t* narrow_argmax(const Buffer& buffer) const {
    return static_cast<uint16_t*>(grid("argmax", buffer, DataType::U16, regions_.rois,
                                       regions_.bins_y, regions_.bins_x, regions_.channels));
  }

 private:
  int64_t feature_channels() const { return regions_.channels * regions_.depth; }

  void* map(const char* name, const Buffer& buffer, DataType type) const {
    const MapShape shape = map_shape(buffer);
    return grid(name, buffer, type, shape.images, shape.height, shape.width, feature_channels());
  }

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
