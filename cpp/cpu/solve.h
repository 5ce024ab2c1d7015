// The way into every CPU kernel. It is specialised for each problem in the folder of the problem's
// family: search for `solve(const ThatProblem&`.
#pragma once

namespace roipool::cpu {

template <class Problem>
void solve(const Problem& problem);

}  // namespace roipool::cpu
