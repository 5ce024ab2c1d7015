// Which packets of channels a sampling kernel can use.
#pragma once

#include "common/sampling/align.h"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/packet.cuh"

namespace roipool::cuda {

inline bool arrays_are_aligned(const AlignProblem& problem) {
  bool aligned = is_aligned(problem.pooled);
  for (int32_t i = 0; i < problem.level_count; ++i) aligned &= is_aligned(problem.levels[i].data);
  return aligned;
}

// Like `with_elements`, but also passes `body` a constant: the number of channels in the widest
// packet that the arrays allow.
template <class Body>
void with_packets(const AlignProblem& problem, const Body& body) {
  with_elements(problem, [&](auto type, auto source) {
    constexpr int N = kWide<decltype(type)>;
    if (problem.regions.channels % N == 0 && arrays_are_aligned(problem)) {
      body(type, source, std::integral_constant<int, N>{});
    } else {
      body(type, source, std::integral_constant<int, 1>{});
    }
  });
}

}  // namespace roipool::cuda
