// Soft-NMS. Each winner lowers the scores of the boxes that it overlaps, and most it does not. So
// the boxes are sorted to put near ones in one block of 16, and each block has a summary: the box
// around them, and their best score. A step reads the summaries, and rescores only the blocks that
// the winner meets. Each score still gets its factors in the winners' order.
#include "cpu/solve.h"

#include <algorithm>
#include <vector>

#include "cpu/planning/radix_sort.h"
#include "cpu/runtime/team.h"
#include "cpu/selection/soft_nms.h"

namespace roipool::cpu {
namespace {

template <class Real>
bool can_overlap(const Box<Real>& box) {
  return box.area > 0 && is_finite(box.area);
}

// The smallest box around some others. It leaves out those that overlap nothing.
template <class Real>
struct Hull : Box<Real> {
  Hull() : Box<Real>{INFINITY, INFINITY, -INFINITY, -INFINITY, 0} {}

  void take(const Box<Real>& box) {
    if (!can_overlap(box)) return;
    this->x1 = lesser(this->x1, box.x1), this->y1 = lesser(this->y1, box.y1);
    this->x2 = greater(this->x2, box.x2), this->y2 = greater(this->y2, box.y2);
  }
};

// The box around all but the outermost few on each side, so that a stray box does not stretch it.
template <class Real>
Box<Real> around_most(std::vector<Box<Real>> boxes) {
  if (boxes.empty()) return {};
  const size_t strays = boxes.size() / 32;
  const auto nth = [&](Real Box<Real>::* side, size_t place) {
    std::nth_element(boxes.begin(), boxes.begin() + place, boxes.end(),
                     [&](const Box<Real>& a, const Box<Real>& b) { return a.*side < b.*side; });
    return boxes[place].*side;
  };
  const size_t last = boxes.size() - 1 - strays;
  return {nth(&Box<Real>::x1, strays), nth(&Box<Real>::y1, strays), nth(&Box<Real>::x2, last),
          nth(&Box<Real>::y2, last), 0};
}

// Interleaves eight bits of each corner's x and y, so that boxes with close keys are alike.
template <class Real>
uint32_t nearness_key(const Box<Real>& box, const Box<Real>& span) {
  const Real scale = 255 / greater(span.x2 - span.x1, span.y2 - span.y1);
  uint32_t key = 0;
  for (const Real way : {box.x1 - span.x1, box.y1 - span.y1, box.x2 - span.x1, box.y2 - span.y1}) {
    auto bits = static_cast<uint32_t>(lesser(greater(Real{0}, way * scale), Real{255}));
    bits = (bits | bits << 12) & 0x000F000FU;
    bits = (bits | bits << 6) & 0x03030303U;
    key = key << 1 | ((bits | bits << 3) & 0x11111111U);
  }
  return key;
}

// One batch entry.
template <class Real>
class Rescorer {
 public:
  Rescorer(const SoftProblem& problem, int64_t entry)
      : problem_(problem),
        entry_(entry),
        decay_(problem.decay<Real>(entry)),
        nobody_(problem.nobody<Real>(entry)),
        scores_(static_cast<const Real*>(problem.scores) + entry * problem.count),
        places_(problem.count) {}

  void run() {
    std::vector<Entrant> entrants;
    Leader<Real> leader = nobody_;
    for (int32_t index = 0; index < problem_.count; ++index) {
      // Decay moves a score toward zero, so only a negative threshold can be crossed from below.
      if (!(scores_[index] > nobody_.score || (nobody_.score < 0 && scores_[index] < 0))) continue;
      entrants.push_back({0, index});
      leader.take_later({scores_[index], index});
    }
    if (problem_.size >= tuning().steps_that_repay_sorting) sort_by_nearness(entrants);
    const ScoredBoxes<Real> boxes = pack(entrants);
    for (int64_t place = 0; place < problem_.size; ++place) {
      problem_.write<Real>(entry_, place, leader);
      if (leader.index < 0) continue;
      const int32_t block = places_[leader.index] / kBlockSize;
      blocks_[block].scores[places_[leader.index] % kBlockSize] = not_a_number<Real>();
      boxes.best_of(block) = best_in(blocks_[block]);
      leader = rescore_kernel<Real>()(boxes, candidate(leader.index), decay_, nobody_);
    }
  }

 private:
  struct Entrant {
    uint32_t key;
    int32_t index;
  };

  Candidate<OverlapRule<Real>> candidate(int32_t index) const {
    const int64_t row = entry_ * problem_.count + index;
    return {decay_.rule.box(static_cast<const Real*>(problem_.boxes) + 4 * row),
            problem_.groups[row], index};
  }

  static Real best_in(const ScoredBlock<Real>& block) {
    Real best = -INFINITY;
    for (const Real score : block.scores) best = greater(best, score);
    return best;
  }

  void sort_by_nearness(std::vector<Entrant>& entrants) const {
    constexpr size_t kSample = 128;
    std::vector<Box<Real>> sample;
    for (size_t i = 0; i < entrants.size(); i += 1 + entrants.size() / kSample) {
      if (const auto box = candidate(entrants[i].index).box; can_overlap(box))
        sample.push_back(box);
    }
    const Box<Real> most = around_most(std::move(sample));
    for (Entrant& entrant : entrants)
      entrant.key = nearness_key(candidate(entrant.index).box, most);
    std::vector<Entrant> spare;
    radix_sort(entrants, spare, [](const Entrant& entrant) { return entrant.key; });
  }

  ScoredBoxes<Real> pack(const std::vector<Entrant>& entrants) {
    const auto count = static_cast<int64_t>(entrants.size());
    blocks_.resize(ceil_div(count, kBlockSize));
    summaries_.resize(ceil_div(count, int64_t{kBlockSize} * kBlockSize));
    for (auto& summary : summaries_) std::fill_n(summary.best, kBlockSize, -INFINITY);
    const ScoredBoxes<Real> boxes{blocks_.data(), summaries_.data(),
                                  static_cast<int32_t>(blocks_.size())};
    for (int32_t i = 0, place = 0; i < boxes.block_count; ++i) {
      ScoredBlock<Real>& block = blocks_[i];
      std::fill_n(block.scores, kBlockSize, not_a_number<Real>());
      Hull<Real> hull;
      for (int lane = 0; lane < kBlockSize && place < count; ++lane, ++place) {
        const auto [box, group, index] = candidate(entrants[place].index);
        block.boxes.put(lane, box);
        block.scores[lane] = scores_[index];
        block.groups[lane] = group;
        block.indices[lane] = index;
        places_[index] = place;
        hull.take(box);
      }
      summaries_[i / kBlockSize].hulls.put(i % kBlockSize, hull);
      boxes.best_of(i) = best_in(block);
    }
    return boxes;
  }

  const SoftProblem& problem_;
  const int64_t entry_;
  const Decay<Real> decay_;
  const Leader<Real> nobody_;
  const Real* scores_;
  std::vector<int32_t> places_;  // of each index, in the blocks
  std::vector<ScoredBlock<Real>> blocks_;
  std::vector<BlockSummaries<Real>> summaries_;
};

}  // namespace

template <>
void solve(const SoftProblem& problem) {
  const Team team(static_cast<double>(problem.batch * problem.count) *
                  (20 + 0.2 * static_cast<double>(std::min(problem.count, problem.size))));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) { Rescorer<decltype(type)>(problem, entry).run(); });
  });
}

}  // namespace roipool::cpu
