// The custom call of MXNet's MultiProposal.
#pragma once

#include "common/proposals/multi_proposal.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct MultiProposal {
  static constexpr const char* kName = "jax_roipool_multi_proposal_v1";
  static constexpr const char* kAttributes[] = {"anchors",      "stride",   "pre_nms_size",
                                                "threshold",    "min_size", "corner_deltas",
                                                "channels_last"};

  static ProposalProblem parse(Buffer probabilities, Buffer deltas, Buffer image_info, Output boxes,
                               Output scores, Output valid, Span<const double> anchors,
                               int64_t stride, int64_t pre_nms_size, double threshold,
                               double min_size, bool corner_deltas, bool channels_last) {
    ProposalProblem problem{};
    problem.stride = stride;
    problem.pre_nms_size = pre_nms_size;
    problem.threshold = threshold;
    problem.min_size = min_size;
    problem.corner_deltas = corner_deltas;
    problem.channels_last = channels_last;
    problem.anchors = anchors.begin();
    problem.anchors_per_cell = static_cast<int64_t>(anchors.size() / 4);
    require(stride >= 1 && stride <= kMaxIndex, "stride", "is out of range");

    const Batch batch(image_info, 1);
    read_inputs(problem, batch, probabilities, deltas, image_info);

    const DataType type = real_type(problem.element);
    problem.size = from_end(*scores, 1);
    problem.boxes = batch.data("boxes", *boxes, type, {problem.size, 4});
    problem.scores = batch.data("scores", *scores, type, {problem.size});
    problem.valid = batch.data<bool>("valid", *valid, DataType::PRED, {problem.size});
    return problem;
  }

  static void read_inputs(ProposalProblem& problem, const Batch& batch, const Buffer& probabilities,
                          const Buffer& deltas, const Buffer& image_info) {
    const bool channels_last = problem.channels_last;
    const int64_t height = from_end(probabilities, channels_last ? 3 : 2);
    const int64_t width = from_end(probabilities, channels_last ? 2 : 1);
    const int64_t anchors = problem.anchors_per_cell;
    require(anchors > 0 && height * width <= kMaxIndex / anchors, "anchors",
            "are too few or too many");
    problem.element = element_of(probabilities);
    problem.batch = batch.size();
    problem.height = height;
    problem.width = width;

    const DataType type = real_type(problem.element);
    const auto map = [&](const char* name, const Buffer& buffer, int64_t channels) {
      return channels_last ? batch.data(name, buffer, type, {height, width, channels})
                           : batch.data(name, buffer, type, {channels, height, width});
    };
    problem.probabilities = map("cls_prob", probabilities, 2 * anchors);
    problem.deltas = map("bbox_pred", deltas, 4 * anchors);
    problem.image_info = batch.data("im_info", image_info, type, {3});
  }
};

}  // namespace roipool::ffi
