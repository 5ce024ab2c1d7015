// Greedy suppression: each candidate is tested against the boxes kept so far, and nothing else.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/ops/nms/kernels.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {

inline double suppression_nanoseconds(int64_t batch, int64_t candidates, int64_t size) {
  const auto kept = static_cast<double>(std::min(candidates, size));
  return static_cast<double>(batch) * kept * (50 + 0.3 * kept);
}

template <class Real>
class KeptBoxes {
 public:
  explicit KeptBoxes(OverlapRule<Real> rule) : rule_(rule) {}

  const std::vector<int32_t>& indices() const { return indices_; }
  int64_t size() const { return static_cast<int64_t>(indices_.size()); }

  // Looks at the kept boxes from the `first`th on, and perhaps at a few before it.
  bool suppress(const Candidate<Real>& candidate, int64_t first) const {
    const KeptBlock<Real>* const begin = blocks_.data() + first / kKeptBlockSize;
    const KeptBlock<Real>* const end = blocks_.data() + blocks_.size();
    if constexpr (std::is_same_v<Real, float>) {
      return suppresses_float_kernel()(begin, end, candidate, rule_);
    } else {
      return suppresses_double_kernel()(begin, end, candidate, rule_);
    }
  }

  void add(const Candidate<Real>& candidate) {
    const int64_t lane = size() % kKeptBlockSize;
    if (lane == 0) {
      // A NaN area makes the lanes that are not in use overlap nothing.
      std::fill_n(blocks_.emplace_back().area, kKeptBlockSize, not_a_number<Real>());
    }
    KeptBlock<Real>& block = blocks_.back();
    block.x1[lane] = candidate.box.x1;
    block.y1[lane] = candidate.box.y1;
    block.x2[lane] = candidate.box.x2;
    block.y2[lane] = candidate.box.y2;
    block.area[lane] = candidate.box.area;
    block.group[lane] = candidate.group;
    indices_.push_back(candidate.index);
  }

 private:
  OverlapRule<Real> rule_;
  std::vector<KeptBlock<Real>> blocks_;
  std::vector<int32_t> indices_;
};

// The indices of up to `size` kept candidates. `next()` gives them best first, then a negative
// index. Threads that have no image of their own help with each round's first test.
template <class Real, class Next>
std::vector<int32_t> keep_greedily(const Team& team, OverlapRule<Real> rule, int64_t size,
                                   const Next& next) {
  constexpr int64_t kRound = 256;
  constexpr int64_t kSlice = 32;
  KeptBoxes<Real> kept(rule);
  Candidate<Real> round[kRound];
  for (bool more = true; more && kept.size() < size;) {
    const int64_t wanted = std::clamp(size - kept.size(), kSlice, kRound);
    int64_t count = 0;
    while (count < wanted && (round[count] = next()).index >= 0) ++count;
    more = count == wanted;

    const int64_t known = kept.size();
    team.run(known == 0 ? 0 : ceil_div(count, kSlice), [&](int64_t slice, int /*thread*/) {
      for (int64_t i = slice * kSlice; i < std::min((slice + 1) * kSlice, count); ++i) {
        if (kept.suppress(round[i], 0)) round[i].index = -1;
      }
    });
    for (int64_t i = 0; i < count && kept.size() < size; ++i) {
      if (round[i].index >= 0 && !kept.suppress(round[i], known)) kept.add(round[i]);
    }
  }
  return kept.indices();
}

}  // namespace roipool::cpu
