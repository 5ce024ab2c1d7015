// Soft-NMS. At each step the box of highest score wins, and lowers the scores of the boxes that it
// overlaps. A winner overlaps few of the boxes. So the boxes are sorted to put neighbours in one
// block of 16, and each block has a summary: the hull of its boxes, and their best score. A step
// reads the summaries, and rescores only the blocks whose hull the winner meets. Each score still
// gets its factors in the winners' order.
#include "cpu/solve.h"

#include <algorithm>
#include <vector>

#include "cpu/planning/radix_sort.h"
#include "cpu/runtime/team.h"
#include "cpu/selection/soft_nms.h"

namespace roipool::cpu {
namespace {

// The smallest box around a set of boxes.
template <class Real>
struct Hull : Box<Real> {
  Hull() : Box<Real>{INFINITY, INFINITY, -INFINITY, -INFINITY, 0} {}

  void take(const Box<Real>& box) {
    this->x1 = lesser(this->x1, box.x1), this->y1 = lesser(this->y1, box.y1);
    this->x2 = greater(this->x2, box.x2), this->y2 = greater(this->y2, box.y2);
  }
};

// Maps a coordinate to eight bits: its rank in a sample of the coordinates. Boxes then spread
// evenly over the keys, even if some boxes lie far from the others.
template <class Real>
class Ranks {
 public:
  static constexpr size_t kSample = 256;

  // The sample must not be empty.
  explicit Ranks(std::vector<Real> sample) {
    std::sort(sample.begin(), sample.end());
    for (size_t i = 0; i < kSample; ++i) steps_[i] = sample[i * sample.size() / kSample];
  }

  uint32_t operator()(Real coordinate) const {
    uint32_t rank = 0;
    for (uint32_t half = kSample / 2; half > 0; half /= 2) {
      rank += half * (coordinate >= steps_[rank + half]);
    }
    return rank;
  }

 private:
  Real steps_[kSample];
};

// Interleaves the bits of each corner's x and y, so that boxes with close keys are alike.
template <class Real>
uint32_t nearness_key(const Box<Real>& box, const Ranks<Real>& x, const Ranks<Real>& y) {
  uint32_t key = 0;
  for (uint32_t bits : {x(box.x1), y(box.y1), x(box.x2), y(box.y2)}) {
    bits = (bits | bits << 12) & 0x000F000FU;
    bits = (bits | bits << 6) & 0x03030303U;
    key = key << 1 | ((bits | bits << 3) & 0x11111111U);
  }
  return key;
}

// Runs soft-NMS on one batch entry.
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
    std::vector<Real> xs, ys;
    for (size_t i = 0; i < entrants.size(); i += 1 + 2 * entrants.size() / Ranks<Real>::kSample) {
      const Box<Real> box = candidate(entrants[i].index).box;
      if (!decay_.rule.can_overlap(box)) continue;
      xs.insert(xs.end(), {box.x1, box.x2});
      ys.insert(ys.end(), {box.y1, box.y2});
    }
    if (xs.empty()) return;
    const Ranks<Real> x(std::move(xs));
    const Ranks<Real> y(std::move(ys));
    for (Entrant& entrant : entrants)
      entrant.key = nearness_key(candidate(entrant.index).box, x, y);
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
        if (decay_.rule.can_overlap(box)) hull.take(box);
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
  std::vector<int32_t> places_;  // each box's place in the blocks, by the box's index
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
