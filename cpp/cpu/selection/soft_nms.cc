#include "cpu/solve.h"

#include <algorithm>
#include <vector>

#include "cpu/runtime/team.h"
#include "cpu/selection/soft_nms.h"

namespace roipool::cpu {
namespace {

template <class Real>
void rescore_entry(const SoftProblem& problem, int64_t entry) {
  const Decay<Real> decay = problem.decay<Real>(entry);
  const Leader<Real> nobody = problem.nobody<Real>(entry);
  const Real* const scores = static_cast<const Real*>(problem.scores) + entry * problem.count;
  const auto candidate = [&](int32_t index) -> Candidate<OverlapRule<Real>> {
    const int64_t row = entry * problem.count + index;
    return {decay.rule.box(static_cast<const Real*>(problem.boxes) + 4 * row), problem.groups[row],
            index};
  };

  std::vector<ScoredBlock<Real>> blocks;
  std::vector<int32_t> indices;
  Leader<Real> leader = nobody;
  for (int32_t index = 0; index < problem.count; ++index) {
    // Decay moves a score toward zero, so only a negative threshold can be crossed from below.
    if (!(scores[index] > nobody.score || (nobody.score < 0 && scores[index] < 0))) continue;
    const auto place = static_cast<int32_t>(indices.size());
    const int lane = place % kBlockSize;
    if (lane == 0) std::fill_n(blocks.emplace_back().scores, kBlockSize, not_a_number<Real>());
    blocks.back().boxes.put(lane, candidate(index).box);
    blocks.back().scores[lane] = scores[index];
    blocks.back().groups[lane] = candidate(index).group;
    indices.push_back(index);
    leader.take({scores[index], place});
  }

  int64_t place = 0;
  for (; place < problem.size && leader.index >= 0; ++place) {
    const int32_t index = indices[leader.index];
    problem.write<Real>(entry, place, {leader.score, index});
    blocks[leader.index / kBlockSize].scores[leader.index % kBlockSize] = not_a_number<Real>();
    leader = rescore_kernel<Real>()(blocks.data(), static_cast<int32_t>(blocks.size()),
                                    candidate(index), decay, nobody);
  }
  for (; place < problem.size; ++place) problem.write(entry, place, nobody);
}

}  // namespace

template <>
void solve(const SoftProblem& problem) {
  const Team team(static_cast<double>(problem.batch * problem.count) *
                  static_cast<double>(std::min(problem.count, problem.size)));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) { rescore_entry<decltype(type)>(problem, entry); });
  });
}

}  // namespace roipool::cpu
