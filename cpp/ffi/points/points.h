// The custom calls that read values at points.
//
// The values are [*batch, height, width, heads, channels]. Without `map_sizes`, that map is the
// only level, and points are multiplied by `scale`. With `map_sizes`, the cells are cut into levels
// of those heights and widths, and points go from 0 to 1 across each level.
//
// If there is one head, the values, the sums and their gradients may lack the axis of the heads.
#pragma once

#include <optional>

#include "common/points/points.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct PointSettings {
  Span<const double> map_sizes;
  double scale, offset;
  bool clips;
};

// Checks a call's buffers against its values (or their gradient) and its points.
class PointBuffers {
 public:
  PointBuffers(const Buffer& values, const Buffer& points, const std::optional<Buffer>& weights,
               const PointSettings& settings)
      : batch_(points, 5),
        type_(values.element_type()),
        height_(from_end(values, 3 + has_heads(values, 4))),
        width_(from_end(values, 2 + has_heads(values, 4))) {
    require(height_ <= kMaxPointCells / std::max<int64_t>(width_, 1), "the map", "is too large");
    const int64_t levels =
        std::max<int64_t>(static_cast<int64_t>(settings.map_sizes.size()) / 2, 1);
    require(levels <= kMaxLevels, "the number of levels", "is out of range");
    geometry_.element = element_of(values);
    geometry_.batch = batch_.size();
    geometry_.cells = height_ * width_;
    geometry_.heads = from_end(points, 4);
    geometry_.channels = from_end(values, 1);
    geometry_.queries = from_end(points, 5);
    geometry_.level_count = static_cast<int32_t>(levels);
    geometry_.level_points = from_end(points, 2);
    geometry_.offset = settings.offset;
    geometry_.clips = settings.clips;
    geometry_.points = like_points(points);
    geometry_.weights = weights ? like_weights(*weights) : nullptr;
    require(geometry_.channels <= 1 << 28, "channels", "must be at most 2^28");
    read_levels(settings);
  }

  const PointGeometry& geometry() const { return geometry_; }

  void* like_values(const Buffer& buffer) const {
    if (geometry_.heads == 1 && !has_heads(buffer, 4)) {
      return batch_.data("values", buffer, type_, {height_, width_, geometry_.channels});
    }
    return batch_.data("values", buffer, type_,
                       {height_, width_, geometry_.heads, geometry_.channels});
  }

  void* like_sums(const Buffer& buffer) const {
    if (geometry_.heads == 1 && !has_heads(buffer, 3)) {
      return batch_.data("sums", buffer, type_, {geometry_.queries, geometry_.channels});
    }
    return batch_.data("sums", buffer, type_,
                       {geometry_.queries, geometry_.heads, geometry_.channels});
  }

  void* like_points(const Buffer& buffer) const {
    return batch_.data(
        "points", buffer, real_type(geometry_.element),
        {geometry_.queries, geometry_.heads, geometry_.level_count, geometry_.level_points, 2});
  }

  void* like_weights(const Buffer& buffer) const {
    return batch_.data(
        "weights", buffer, real_type(geometry_.element),
        {geometry_.queries, geometry_.heads, geometry_.level_count, geometry_.level_points});
  }

  unsigned long long* words(const Buffer& buffer) const {
    auto* const data = batch_.data<unsigned long long>(
        "the workspace", buffer, DataType::S32,
        {height_, width_, geometry_.heads, geometry_.channels, real_bytes(geometry_.element) / 2});
    require(reinterpret_cast<std::uintptr_t>(data) % 8 == 0, "the workspace", "is not aligned");
    return data;
  }

  int32_t* exponents(const Buffer& buffer) const {
    return batch_.data<int32_t>("exponents", buffer, DataType::S32,
                                {height_, width_, geometry_.heads});
  }

 private:
  // `axes` is how many axes follow the batch's if the buffer has the axis of the heads.
  bool has_heads(const Buffer& buffer, size_t axes) const {
    return buffer.dimensions().size() == batch_.rank() + axes;
  }

  static int32_t side(double length) {
    require(length >= 0 && length <= kMaxMapSide, "a side of the map", "is out of range");
    return static_cast<int32_t>(length);
  }

  void read_levels(const PointSettings& settings) {
    if (settings.map_sizes.size() == 0) {
      geometry_.levels[0] = {0, side(static_cast<double>(height_)),
                             side(static_cast<double>(width_)), settings.scale, settings.scale};
      return;
    }
    require(settings.map_sizes.size() % 2 == 0, "map_sizes", "must be pairs");
    int64_t cells = 0;
    for (int32_t i = 0; i < geometry_.level_count; ++i) {
      const double height = settings.map_sizes[2 * i];
      const double width = settings.map_sizes[2 * i + 1];
      geometry_.levels[i] = {static_cast<int32_t>(cells), side(height), side(width), width, height};
      cells += int64_t{side(height)} * side(width);
    }
    require(cells == geometry_.cells, "map_sizes", "do not add up to the values' cells");
  }

  Batch batch_;
  DataType type_;
  int64_t height_, width_;
  PointGeometry geometry_{};
};

// The weights are the last operand. On the CPU they may be left out, and are then all 1.
struct Points {
  static constexpr const char* kName = "jax_roipool_points_v1";

  static PointsProblem parse(Buffer values, Buffer points, RemainingArgs weights, Output sums,
                             PointSettings settings) {
    require(weights.size() <= 1, "the operands", "are too many");
    const PointBuffers buffers(
        values, points, weights.empty() ? std::nullopt : std::optional(at(weights, 0)), settings);
    return {buffers.geometry(), buffers.like_values(values), buffers.like_sums(*sums)};
  }
};

struct PointsTangent {
  static constexpr const char* kName = "jax_roipool_points_tangent_v1";

  static PointsProblem parse(Buffer values, Buffer point_tangents, Buffer weight_tangents,
                             Buffer points, Buffer weights, Output sums, PointSettings settings) {
    const PointBuffers buffers(values, points, weights, settings);
    return {buffers.geometry(), buffers.like_values(values), buffers.like_sums(*sums),
            buffers.like_points(point_tangents), buffers.like_weights(weight_tangents)};
  }
};

struct PointsSlopeAdjoint {
  static constexpr const char* kName = "jax_roipool_points_slope_adjoint_v1";

  static PointsSlopeAdjointProblem parse(Buffer values, Buffer cotangent, Buffer points,
                                         Buffer weights, Output point_gradient,
                                         Output weight_gradient, PointSettings settings) {
    const PointBuffers buffers(values, points, weights, settings);
    return {buffers.geometry(), buffers.like_values(values), buffers.like_sums(cotangent),
            buffers.like_points(*point_gradient), buffers.like_weights(*weight_gradient)};
  }
};

struct PointsAdjoint {
  static constexpr const char* kName = "jax_roipool_points_adjoint_v1";

  static PointsAdjointProblem parse(Buffer cotangent, Buffer points, Buffer weights,
                                    Output gradient, PointSettings settings) {
    const PointBuffers buffers(*gradient, points, weights, settings);
    return {buffers.geometry(), buffers.like_sums(cotangent), buffers.like_values(*gradient)};
  }
};

struct FixedPointsAdjoint {
  static constexpr const char* kName = "jax_roipool_points_fixed_adjoint_v1";

  static FixedPointsAdjointProblem parse(Buffer cotangent, Buffer points, Buffer weights,
                                         Output gradient, Output words, Output exponents,
                                         PointSettings settings) {
    const PointBuffers buffers(*gradient, points, weights, settings);
    return {PointsAdjoint::parse(cotangent, points, weights, gradient, settings),
            buffers.words(*words), buffers.exponents(*exponents)};
  }
};

}  // namespace roipool::ffi

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(roipool::ffi::PointSettings,
                                      StructMember<Span<const double>>("map_sizes"),
                                      StructMember<double>("scale"), StructMember<double>("offset"),
                                      StructMember<bool>("clips"));
