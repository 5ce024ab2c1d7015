// The precision-recall curves, as a function of the Python module and not a custom call. The
// evaluator's sums are on the host, and calling the kernel directly avoids a compilation for each
// number of detections.
#pragma once

#include <nanobind/ndarray.h>

#include "common/evaluation/curves.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

template <class T, size_t kAxes>
using HostArray =
    nanobind::ndarray<T, nanobind::ndim<kAxes>, nanobind::c_contig, nanobind::device::cpu>;

// The arguments from `precision` on are results, which this fills in. `CurvesProblem` gives the
// arrays' shapes.
template <class Score, void (*kSolve)(const CurvesProblem&)>
void fill_curves(const HostArray<const Score, 1>& scores, const HostArray<const int32_t, 1>& labels,
                 const HostArray<const std::uint8_t, 2>& positive,
                 const HostArray<const std::uint8_t, 2>& negative,
                 const HostArray<const int64_t, 2>& truths,
                 const HostArray<const double, 1>& recalls, const HostArray<double, 3>& precision,
                 const HostArray<int64_t, 2>& found, const HostArray<double, 2>& area,
                 const HostArray<int32_t, 3>& reached_by, const HostArray<int32_t, 1>& order,
                 const HostArray<double, 1>& f1_sums) {
  const auto length = [](const auto& array, size_t axis) {
    return static_cast<int64_t>(array.shape(axis));
  };
  const auto all_hold = [](size_t size, const auto&... arrays) {
    return ((arrays.size() == size) && ...);
  };
  require(scores.size() <= size_t{kMaxIndex}, "the detections", "are too many");
  require(all_hold(scores.size(), labels, order, f1_sums) &&
              all_hold(scores.size() * positive.shape(1), positive, negative) &&
              all_hold(truths.size(), found, area) &&
              all_hold(truths.size() * recalls.size(), precision, reached_by) &&
              truths.size() > 0 && truths.shape(0) <= 8 * positive.shape(1),
          "the arrays", "do not fit together");
  const nanobind::gil_scoped_release released;
  kSolve({sizeof(Score) == 8 ? Element::kFloat64 : Element::kFloat32, length(scores, 0),
          length(truths, 0), length(truths, 1), length(recalls, 0), length(positive, 1),
          scores.data(), labels.data(), positive.data(), negative.data(), truths.data(),
          recalls.data(), precision.data(), found.data(), area.data(), reached_by.data(),
          order.data(), f1_sums.data()});
}

}  // namespace roipool::ffi
