// The custom calls of RoI Align. Exported functions hold these names and signatures: change one
// only by adding a new version beside it.
#pragma once

#include "common/sampling/align.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

template <class Binding>
auto align_signature(Binding&& binding) {
  return std::forward<Binding>(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<Span<const double>>("scales")
      .template Attr<int64_t>("sampling_ratio")
      .template Attr<bool>("aligned");
}

// All but the levels' maps. The operands from the `first`th on are boxes, image and level.
inline AlignProblem align_problem(const RegionBuffers& buffers, const Buffer& pooled,
                                  RemainingArgs operands, size_t first, Span<const double> scales,
                                  int64_t sampling_ratio, bool aligned) {
  require(scales.size() >= 1 && scales.size() <= kMaxLevels, "the number of levels",
          "is out of range");
  require(sampling_ratio <= kMaxSamplingRatio, "sampling_ratio", "is too large");
  return {buffers.regions(),
          static_cast<int32_t>(scales.size()),
          {},
          buffers.boxes(value_of(operands.get<Buffer>(first))),
          buffers.per_box("image", value_of(operands.get<Buffer>(first + 1))),
          buffers.per_box("level", value_of(operands.get<Buffer>(first + 2))),
          pooled.untyped_data(),
          static_cast<int32_t>(std::max<int64_t>(sampling_ratio, 0)),
          aligned};
}

inline void read_levels(AlignProblem& problem, const RegionBuffers& buffers, RemainingArgs operands,
                        Span<const double> scales) {
  for (size_t i = 0; i < scales.size(); ++i) {
    const Buffer map = value_of(operands.get<Buffer>(i));
    problem.levels[i] = {buffers.map_shape(map), buffers.features(map), scales[i]};
    if (map.element_type() == DataType::U8) problem.map_type = MapType::kBytes;
    if (map.element_type() == DataType::PRED) problem.map_type = MapType::kBooleans;
  }
}

// From a map for each scale, boxes, image and level, to the pooled array.
inline AlignProblem forward_problem(RemainingArgs operands, RemainingRets results,
                                    Span<const double> scales, int64_t sampling_ratio, bool aligned,
                                    Form form) {
  require(operands.size() == scales.size() + 3 && results.size() == 1, "scales",
          "do not match the maps");
  const Buffer pooled = *value_of(results.get<Buffer>(0));
  const RegionBuffers buffers(pooled, form);
  auto problem =
      align_problem(buffers, pooled, operands, scales.size(), scales, sampling_ratio, aligned);
  read_levels(problem, buffers, operands, scales);
  return problem;
}

// From the pooled array, boxes, image and level, to a gradient for each scale.
inline AlignProblem adjoint_problem(RemainingArgs operands, RemainingRets results,
                                    Span<const double> scales, int64_t sampling_ratio, bool aligned,
                                    Form form, Gradient kind) {
  const Buffer pooled = value_of(operands.get<Buffer>(0));
  const RegionBuffers buffers(pooled, form);
  auto problem = align_problem(buffers, pooled, operands, 1, scales, sampling_ratio, aligned);
  for (size_t i = 0; i < scales.size(); ++i) {
    const Buffer map = *value_of(results.get<Buffer>(i));
    problem.levels[i] = {buffers.map_shape(map), buffers.gradient(map, kind), scales[i]};
  }
  return problem;
}

// The same channels last, with the boxes' order as a last operand, and workspaces as last results.
inline TiledAdjointProblem tiled_problem(RemainingArgs operands, RemainingRets results,
                                         Span<const double> scales, int64_t sampling_ratio,
                                         bool aligned, Form form, Room room) {
  require(operands.size() == 5, "the operands", "must be five");
  TiledAdjointProblem problem{
      adjoint_problem(operands, results, scales, sampling_ratio, aligned, form, Gradient::kRounded),
      {}};
  const int64_t images = problem.levels[0].map.images;
  for (int32_t i = 0; i < problem.level_count; ++i) {
    require(problem.levels[i].map.images == images, "the levels", "differ in their images");
  }
  problem.work =
      RegionBuffers(value_of(operands.get<Buffer>(0)), form)
          .tile_work(value_of(operands.get<Buffer>(4)), results, scales.size(), images, room);
  return problem;
}

struct AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_v1";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return align_signature(std::forward<Binding>(binding)).template Attr<bool>("channels_last");
  }

  static AlignProblem parse(RemainingArgs operands, RemainingRets results,
                            Span<const double> scales, int64_t sampling_ratio, bool aligned,
                            bool channels_last) {
    return forward_problem(operands, results, scales, sampling_ratio, aligned, {channels_last});
  }
};

// The same from uint8 or bool maps, to float32.
struct AlignBytesV1 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_bytes_v1";

  static AlignProblem parse(RemainingArgs operands, RemainingRets results,
                            Span<const double> scales, int64_t sampling_ratio, bool aligned,
                            bool channels_last) {
    const Form form = Form{channels_last}.reading(value_of(operands.get<Buffer>(0)));
    return forward_problem(operands, results, scales, sampling_ratio, aligned, form);
  }
};

// Version 1, channels last.
struct AlignV2 {
  static constexpr const char* kName = "jax_roipool_align_v2";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return align_signature(std::forward<Binding>(binding));
  }

  static AlignProblem parse(RemainingArgs operands, RemainingRets results,
                            Span<const double> scales, int64_t sampling_ratio, bool aligned) {
    return AlignV1::parse(operands, results, scales, sampling_ratio, aligned, true);
  }
};

template <Gradient Kind>
struct AlignAdjointV1 : AlignV1 {
  static constexpr const char* kName = "jax_roipool_align_adjoint_v1";

  static AlignAdjointProblem parse(RemainingArgs operands, RemainingRets results,
                                   Span<const double> scales, int64_t sampling_ratio, bool aligned,
                                   bool channels_last) {
    require(operands.size() == 4 && results.size() == scales.size(), "scales",
            "do not match the maps");
    return {
        adjoint_problem(operands, results, scales, sampling_ratio, aligned, {channels_last}, Kind)};
  }
};

// On CUDA: versions 2 and 3.
template <Room Kind>
struct TiledAlignAdjoint : AlignV2 {
  static constexpr const char* kName =
      Kind == Room::kGradients ? "jax_roipool_align_adjoint_v2" : "jax_roipool_align_adjoint_v3";

  static TiledAdjointProblem parse(RemainingArgs operands, RemainingRets results,
                                   Span<const double> scales, int64_t sampling_ratio,
                                   bool aligned) {
    return tiled_problem(operands, results, scales, sampling_ratio, aligned, {true}, Kind);
  }
};

// The same calls for another Sampling, whose header gives their names.
template <class Sampling>
struct SamplingNames;

template <class Sampling>
Form form_of(bool channels_last) {
  return {channels_last, Sampling::kNumbers, Sampling::kIsPositionSensitive};
}

template <class Sampling>
struct SampleV1 : AlignV1 {
  static constexpr const char* kName = SamplingNames<Sampling>::kForward;

  static SampleProblem<Sampling> parse(RemainingArgs operands, RemainingRets results,
                                       Span<const double> scales, int64_t sampling_ratio,
                                       bool aligned, bool channels_last) {
    return {forward_problem(operands, results, scales, sampling_ratio, aligned,
                            form_of<Sampling>(channels_last))};
  }
};

// On the CPU.
template <class Sampling>
struct SampleAdjointV1 : AlignV1 {
  static constexpr const char* kName = SamplingNames<Sampling>::kAdjoint;

  static SampleAdjointProblem<Sampling> parse(RemainingArgs operands, RemainingRets results,
                                              Span<const double> scales, int64_t sampling_ratio,
                                              bool aligned, bool channels_last) {
    return {{adjoint_problem(operands, results, scales, sampling_ratio, aligned,
                             form_of<Sampling>(channels_last), Gradient::kRounded),
             {}}};
  }
};

// On CUDA: versions 1 and 2.
template <class Sampling, Room Kind>
struct TiledSampleAdjoint : AlignV2 {
  static constexpr const char* kName = Kind == Room::kGradients
                                           ? SamplingNames<Sampling>::kAdjoint
                                           : SamplingNames<Sampling>::kAdjointV2;

  static SampleAdjointProblem<Sampling> parse(RemainingArgs operands, RemainingRets results,
                                              Span<const double> scales, int64_t sampling_ratio,
                                              bool aligned) {
    return {tiled_problem(operands, results, scales, sampling_ratio, aligned,
                          form_of<Sampling>(true), Kind)};
  }
};

}  // namespace roipool::ffi
