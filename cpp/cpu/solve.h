// The way into every CPU kernel. Each operator's <name>.cc specialises this for its problems.
#pragma once

namespace roipool::cpu {

template <class Problem>
void solve(const Problem& problem);

}  // namespace roipool::cpu
