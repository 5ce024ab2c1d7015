// Caffe2's RoIScorePool: the problem that the kernel is given.
#pragma once

#include "common/element.h"

namespace roipool {

struct ScorePoolProblem {
  Element element;
  bool channels_last;
  int64_t rows, positions, channels, classes;
  const void* scores;  // [rows, positions, channels], or channels first
  void* sums;          // [rows, classes], of the type that `element` is computed in
};

}  // namespace roipool
