// RoI Align's kernel for a few channels in large bins.
#pragma once

#include "common/sampling/align.h"
#include "cuda/solve.h"

namespace roipool::cuda {

bool suits_rows(const AlignProblem& problem);
void enqueue_rows(const AlignProblem& problem, Stream stream);

}  // namespace roipool::cuda
