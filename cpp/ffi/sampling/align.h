// The custom calls of RoI Align, and of the other ways to sample a box.
#pragma once

#include "common/sampling/position_sensitive.h"
#include "common/sampling/rotated_align.h"
#include "ffi/pool/region_buffers.h"

namespace roipool::ffi {

// The attributes of calls whose channels are always last.
struct TiledSettings {
  Span<const double> scales;
  int64_t sampling_ratio;
  bool aligned;
};

struct AlignSettings {
  Span<const double> scales;
  int64_t sampling_ratio;
  bool aligned, channels_last;

  static AlignSettings of(const TiledSettings& given) {
    return {given.scales, given.sampling_ratio, given.aligned, true};
  }
};

// What tells one sampler's calls from another's. Upright align has problem types of its own.
struct UprightCalls {
  using Forward = AlignProblem;
  using Adjoint = AlignAdjointProblem;
  using Tiled = TiledAdjointProblem;
  static constexpr const char* kNames[] = {"jax_roipool_align_v1", "jax_roipool_align_adjoint_v1",
                                           "jax_roipool_align_adjoint_v3"};
  static constexpr bool kReadsBytes = true;

  static Form form(bool channels_last) { return {channels_last}; }
};

template <class Sampling>
struct SamplingCalls {
  using Forward = SampleProblem<Sampling>;
  using Adjoint = SampleAdjointProblem<Sampling>;
  using Tiled = Adjoint;
  static constexpr bool kReadsBytes = !Sampling::kIsPositionSensitive;

  static Form form(bool channels_last) {
    return {channels_last, Sampling::kNumbers, Sampling::kIsPositionSensitive};
  }
};

struct RotatedCalls : SamplingCalls<Rotated> {
  static constexpr const char* kNames[] = {"jax_roipool_rotated_align_v1",
                                           "jax_roipool_rotated_align_adjoint_v1",
                                           "jax_roipool_rotated_align_adjoint_v2"};
};

struct PsAlignCalls : SamplingCalls<PsAlign> {
  static constexpr const char* kNames[] = {"jax_roipool_ps_align_v1",
                                           "jax_roipool_ps_align_adjoint_v1",
                                           "jax_roipool_ps_align_adjoint_v2"};
};

struct PsPoolCalls : SamplingCalls<PsPool> {
  static constexpr const char* kNames[] = {
      "jax_roipool_ps_pool_v1", "jax_roipool_ps_pool_adjoint_v1", "jax_roipool_ps_pool_adjoint_v2"};
};

// `maps` starts with one map for each scale. The operands from the `first`th on are the boxes,
// their images and their levels.
template <class Maps>
AlignProblem align_problem(const Buffer& pooled, Maps maps, RemainingArgs operands, size_t first,
                           const AlignSettings& settings, Form form) {
  const size_t levels = settings.scales.size();
  require(levels >= 1 && levels <= kMaxLevels, "the number of levels", "is out of range");
  require(settings.sampling_ratio <= kMaxSamplingRatio, "sampling_ratio", "is too large");
  const RegionBuffers buffers(pooled, form);
  AlignProblem problem{buffers.regions(),
                       static_cast<int32_t>(levels),
                       {},
                       buffers.boxes(at(operands, first)),
                       buffers.per_box("image", at(operands, first + 1)),
                       buffers.per_box("level", at(operands, first + 2)),
                       pooled.untyped_data(),
                       static_cast<int32_t>(std::max<int64_t>(settings.sampling_ratio, 0)),
                       settings.aligned};
  for (size_t i = 0; i < levels; ++i) {
    const Buffer map = at(maps, i);
    problem.levels[i] = {buffers.map_shape(map), buffers.map("features", map), settings.scales[i]};
  }
  if (form.map_type == DataType::U8) problem.map_type = MapType::kBytes;
  if (form.map_type == DataType::PRED) problem.map_type = MapType::kBooleans;
  return problem;
}

// Maps of uint8 or bool go with a pooled array of float32.
inline Form perhaps_of_bytes(Form form, const Buffer& map, const Buffer& pooled) {
  const bool is_byte = map.element_type() == DataType::U8 || map.element_type() == DataType::PRED;
  if (is_byte && pooled.element_type() == DataType::F32) form.map_type = map.element_type();
  return form;
}

// From a map for each scale, boxes, image and level, to the pooled array.
template <class Calls>
struct Sample {
  static constexpr const char* kName = Calls::kNames[0];

  static typename Calls::Forward parse(RemainingArgs operands, Output pooled,
                                       AlignSettings settings) {
    const size_t levels = settings.scales.size();
    require(operands.size() == levels + 3, "scales", "do not match the maps");
    Form form = Calls::form(settings.channels_last);
    if (Calls::kReadsBytes) form = perhaps_of_bytes(form, at(operands, 0), *pooled);
    return {align_problem(*pooled, operands, operands, levels, settings, form)};
  }
};

// On the CPU: from the pooled array, boxes, image and level, to a gradient for each scale.
template <class Calls>
struct SampleAdjoint {
  static constexpr const char* kName = Calls::kNames[1];

  static typename Calls::Adjoint parse(RemainingArgs operands, RemainingRets results,
                                       AlignSettings settings) {
    require(operands.size() == 4 && results.size() == settings.scales.size(), "scales",
            "do not match the maps");
    typename Calls::Adjoint problem{};
    static_cast<AlignProblem&>(problem) = align_problem(
        at(operands, 0), results, operands, 1, settings, Calls::form(settings.channels_last));
    return problem;
  }
};

// On CUDA: like SampleAdjoint, but with the boxes' order as a last operand, and workspaces as last
// results.
template <class Calls>
struct TiledSampleAdjoint {
  static constexpr const char* kName = Calls::kNames[2];

  static typename Calls::Tiled parse(RemainingArgs operands, RemainingRets results,
                                     TiledSettings settings) {
    require(operands.size() == 5, "the operands", "must be five");
    const Buffer pooled = at(operands, 0);
    const Form form = Calls::form(true);
    const AlignProblem problem =
        align_problem(pooled, results, operands, 1, AlignSettings::of(settings), form);
    const int64_t images = problem.levels[0].map.images;
    for (int32_t i = 0; i < problem.level_count; ++i) {
      require(problem.levels[i].map.images == images, "the levels", "differ in their images");
    }
    return {TiledAdjointProblem{
        problem, RegionBuffers(pooled, form)
                     .tile_work(at(operands, 4), results, problem.level_count, images)}};
  }
};

}  // namespace roipool::ffi

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(roipool::ffi::TiledSettings,
                                      StructMember<Span<const double>>("scales"),
                                      StructMember<int64_t>("sampling_ratio"),
                                      StructMember<bool>("aligned"));
XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(roipool::ffi::AlignSettings,
                                      StructMember<Span<const double>>("scales"),
                                      StructMember<int64_t>("sampling_ratio"),
                                      StructMember<bool>("aligned"),
                                      StructMember<bool>("channels_last"));
