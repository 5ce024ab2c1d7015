// MXNet's MultiProposal: the problem that the kernel is given.
#pragma once

#include "common/element.h"

namespace roipool {

struct ProposalProblem {
  Element element;
  bool channels_last;
  int64_t batch, height, width, anchors_per_cell, size;
  const void* probabilities;  // 2 channels for each anchor: all backgrounds, then all objects
  const void* deltas;         // 4 channels for each anchor
  const void* image_info;     // [batch, 3]: height, width, scale
  const double* anchors;      // [anchors_per_cell, 4], the anchors of the first cell
  void* boxes;
  void* scores;
  bool* valid;
  int64_t stride, pre_nms_size;
  double threshold, min_size;
  bool corner_deltas;
};

}  // namespace roipool
