// The custom calls of RoI Align. Exported functions hold these names and signatures: change one
// only by adding a new version beside it.
#pragma once

#include "common/align.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

// The operands end in boxes, image and level. Before them come the maps, and the result is the
// pooled array; the adjoint has those two the other way round.
struct AlignSignature {
  template <class Binding>
  static auto signature(Binding binding) {
    return std::move(binding)
        .RemainingArgs()
        .RemainingRets()
        .template Attr<Span<const double>>("scales")
        .template Attr<int64_t>("sampling_ratio")
        .template Attr<bool>("aligned")
        .template Attr<bool>("channels_last");
  }

  // `level_at(buffers, index)` gives a level's shape and data.
  template <class LevelAt>
  static AlignProblem problem_of(const Buffer& pooled, RemainingArgs operands,
                                 Span<const double> scales, int64_t sampling_ratio, bool aligned,
                                 bool channels_last, const LevelAt& level_at) {
    require(scales.size() >= 1 && scales.size() <= kMaxLevels, "the number of levels",
            "is out of range");
    require(sampling_ratio <= kMaxSamplingRatio, "sampling_ratio", "is too large");
    const RegionBuffers buffers(pooled, channels_last);
    const auto from_last = [&](size_t i) {
      return value_of(operands.get<Buffer>(operands.size() - i));
    };
    AlignProblem problem{buffers.regions(),
                         static_cast<int32_t>(scales.size()),
                         {},
                         buffers.boxes(from_last(3)),
                         buffers.per_box("image", from_last(2)),
                         buffers.per_box("level", from_last(1)),
                         pooled.untyped_data(),
                         static_cast<int32_t>(std::max<int64_t>(sampling_ratio, 0)),
                         aligned};
    for (size_t i = 0; i < scales.size(); ++i) {
      const auto [map, data] = level_at(buffers, i);
      problem.levels[i] = {map, data, scales[i]};
    }
    return problem;
  }
};

struct AlignCall : AlignSignature {
  static constexpr const char* kName = "jax_roipool_align_v1";

  static AlignProblem parse(RemainingArgs operands, RemainingRets results,
                            Span<const double> scales, int64_t sampling_ratio, bool aligned,
                            bool channels_last) {
    require(operands.size() == scales.size() + 3 && results.size() == 1, "scales",
            "do not match the maps");
    return problem_of(*value_of(results.get<Buffer>(0)), operands, scales, sampling_ratio, aligned,
                      channels_last, [&](const RegionBuffers& buffers, size_t i) {
                        const Buffer map = value_of(operands.get<Buffer>(i));
                        return std::pair(buffers.map_shape(map), buffers.features(map));
                      });
  }
};

template <class Backend>
struct AlignAdjointCall : AlignSignature {
  static constexpr const char* kName = "jax_roipool_align_adjoint_v1";

  static AlignAdjointProblem parse(RemainingArgs operands, RemainingRets results,
                                   Span<const double> scales, int64_t sampling_ratio, bool aligned,
                                   bool channels_last) {
    require(operands.size() == 4 && results.size() == scales.size(), "scales",
            "do not match the maps");
    return {problem_of(value_of(operands.get<Buffer>(0)), operands, scales, sampling_ratio, aligned,
                       channels_last, [&](const RegionBuffers& buffers, size_t i) {
                         const Buffer map = *value_of(results.get<Buffer>(i));
                         return std::pair(buffers.map_shape(map),
                                          buffers.gradient(map, Backend::kSumsInResult));
                       })};
  }
};

}  // namespace roipool::ffi
