// The custom call of MXNet's MultiProposal. Exported functions hold its name and signature: change
// it only by adding a new version beside it.
#pragma once

#include "common/multi_proposal.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct MultiProposalV1 {
  static constexpr const char* kName = "jax_roipool_multi_proposal_v1";

  template <class Binding>
  static auto signature(Binding&& binding) {
    return with_buffers<3, 3>(std::forward<Binding>(binding))
        .template Attr<Span<const double>>("anchors")
        .template Attr<int64_t>("stride")
        .template Attr<int64_t>("pre_nms_size")
        .template Attr<double>("threshold")
        .template Attr<double>("min_size")
        .template Attr<bool>("corner_deltas")
        .template Attr<bool>("channels_last");
  }

  static ProposalProblem parse(Buffer probabilities, Buffer deltas, Buffer image_info, Output boxes,
                               Output scores, Output valid, Span<const double> anchors,
                               int64_t stride, int64_t pre_nms_size, double threshold,
                               double min_size, bool corner_deltas, bool channels_last) {
    const Batch batch(image_info, 1);
    const Element element = element_of(probabilities);
    const DataType type = real_type(element);
    const int64_t height = from_end(probabilities, channels_last ? 3 : 2);
    const int64_t width = from_end(probabilities, channels_last ? 2 : 1);
    const auto count = static_cast<int64_t>(anchors.size() / 4);
    const int64_t size = from_end(*scores, 1);
    require(count > 0 && height * width <= kMaxIndex / count, "anchors", "are too few or too many");
    const auto map = [&](const char* name, const Buffer& buffer, int64_t channels) {
      return channels_last ? batch.data(name, buffer, type, {height, width, channels})
                           : batch.data(name, buffer, type, {channels, height, width});
    };
    return {element,
            channels_last,
            batch.size(),
            height,
            width,
            count,
            size,
            map("cls_prob", probabilities, 2 * count),
            map("bbox_pred", deltas, 4 * count),
            batch.data("im_info", image_info, type, {3}),
            anchors.begin(),
            batch.data("boxes", *boxes, type, {size, 4}),
            batch.data("scores", *scores, type, {size}),
            batch.data<bool>("valid", *valid, DataType::PRED, {size}),
            stride,
            pre_nms_size,
            threshold,
            min_size,
            corner_deltas};
  }
};

}  // namespace roipool::ffi
