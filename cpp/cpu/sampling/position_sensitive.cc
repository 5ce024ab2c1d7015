// RoI Align's kernels serve both poolers: their tiles can give each bin lanes of its own.
#include "cpu/solve.h"

#include "common/sampling/position_sensitive.h"
#include "cpu/sampling/passes.h"

namespace roipool::cpu {

template <>
void solve(const SampleProblem<PsAlign>& problem) {
  sum_taps<PsAlign>(problem);
}

template <>
void solve(const SampleAdjointProblem<PsAlign>& problem) {
  adjoint_of_taps<PsAlign>(problem);
}

template <>
void solve(const SampleProblem<PsPool>& problem) {
  sum_taps<PsPool>(problem);
}

template <>
void solve(const SampleAdjointProblem<PsPool>& problem) {
  adjoint_of_taps<PsPool>(problem);
}

}  // namespace roipool::cpu
