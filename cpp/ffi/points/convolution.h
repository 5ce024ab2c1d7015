// The custom call of `deformable_conv`'s forward pass.
#pragma once

#include "common/points/convolution.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

// `down` and `across` each hold an axis's start, stride and dilation.
struct Convolution {
  static constexpr const char* kName = "jax_roipool_deformable_conv_v1";
  static constexpr const char* kAttributes[] = {"down", "across"};

  static ConvolutionProblem parse(Buffer features, Buffer offsets, Buffer mask, Buffer weights,
                                  Output result, Span<const double> down,
                                  Span<const double> across) {
    const auto axis = [&](size_t position, Span<const double> given) {
      const auto fits = [](double number) { return number >= -kMaxIndex && number <= kMaxIndex; };
      require(given.size() == 3 && std::all_of(given.begin(), given.end(), fits), "an axis",
              "must have a start, a stride and a dilation");
      const ConvolutionAxis found{from_end(features, position),    from_end(*result, position),
                                  from_end(weights, position + 1), static_cast<int64_t>(given[0]),
                                  static_cast<int64_t>(given[1]),  static_cast<int64_t>(given[2])};
      require(std::max(found.length, found.taps) <= kMaxMapSide && found.results <= kMaxIndex,
              "an axis", "is too long");
      return found;
    };
    const ConvolutionAxis y = axis(3, down);
    const ConvolutionAxis x = axis(2, across);
    const int64_t channels = from_end(features, 1);
    const int64_t outputs = from_end(*result, 1);
    const int64_t points = from_end(mask, 1);
    require(y.length * x.length <= kMaxPointCells && channels <= 1 << 28, "features",
            "are too large");
    require(channels > 0 && y.taps * x.taps > 0, "the kernel", "is empty");
    const int64_t groups = points / (y.taps * x.taps);
    require(groups > 0 && groups * y.taps * x.taps == points && channels % groups == 0, "mask",
            "has the wrong shape");
    const Batch batch(*result, 3);
    constexpr DataType kType = DataType::F32;
    return {batch.size(),
            channels,
            groups,
            outputs,
            y,
            x,
            batch.data<float>("features", features, kType, {y.length, x.length, channels}),
            batch.data<float>("offsets", offsets, kType, {y.results, x.results, 2 * points}),
            batch.data<float>("mask", mask, kType, {y.results, x.results, points}),
            Batch(weights, 4)
                .data<float>("kernel", weights, kType, {y.taps, x.taps, channels, outputs}),
            batch.sharing("kernel", weights, 4),
            batch.data<float>("the result", *result, kType, {y.results, x.results, outputs})};
  }
};

}  // namespace roipool::ffi
