// RoI Align's kernels serve both poolers: their tiles can give each bin lanes of its own.
#include "cpu/solve.h"

#include "common/position_sensitive.h"
#include "cpu/ops/align/passes.h"

namespace roipool::cpu {

template <>
void solve(const SampleProblem<PsAlign>& problem) {
  sum_taps<PsAlign>(problem);
}

template <>
void solve(const SpreadProblem<PsAlign>& problem) {
  spread_taps<PsAlign>(problem);
}

template <>
void solve(const SampleProblem<PsPool>& problem) {
  sum_taps<PsPool>(problem);
}

template <>
void solve(const SpreadProblem<PsPool>& problem) {
  spread_taps<PsPool>(problem);
}

}  // namespace roipool::cpu
