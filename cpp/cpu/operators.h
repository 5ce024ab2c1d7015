// The CPU kernels, one for each kind of problem.
#pragma once

#include "common/pool.h"

namespace roipool::cpu {

void solve(const PoolProblem& problem);
void solve(const GatherProblem& problem);
void solve(const ScatterProblem& problem);

}  // namespace roipool::cpu
