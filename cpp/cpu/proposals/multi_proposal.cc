#include <cmath>

#include "common/proposals/multi_proposal.h"
#include "cpu/selection/ranking.h"
#include "cpu/selection/suppression.h"
#include "cpu/solve.h"

namespace roipool::cpu {
namespace {

constexpr int kRejectedScore = -1;

template <class Real>
struct Proposal {
  Real corners[4];
  Real score;
  bool rejected;
};

// The candidates of one image, numbered by row, column and anchor.
template <class Real>
class ImageProposals {
 public:
  ImageProposals(const ProposalProblem& problem, int64_t entry)
      : problem_(problem),
        anchors_(problem.anchors_per_cell),
        cells_(problem.height * problem.width),
        probabilities_(static_cast<const Real*>(problem.probabilities) + entry * 2 * count()),
        deltas_(static_cast<const Real*>(problem.deltas) + entry * 4 * count()),
        info_(static_cast<const Real*>(problem.image_info) + entry * 3) {}

  int64_t count() const { return cells_ * anchors_; }

  // Calls visit(index, score) for the cells that lie on the image. Nothing is decoded.
  template <class Visit>
  void for_scores(const Visit& visit) const {
    for (int64_t y = 0; y < problem_.height; ++y) {
      for (int64_t x = 0; x < problem_.width; ++x) {
        if (is_padding(y, x)) break;
        const int64_t cell = y * problem_.width + x;
        for (int64_t a = 0; a < anchors_; ++a) visit(cell * anchors_ + a, score(cell, a));
      }
    }
  }

  Proposal<Real> decode(int32_t index) const {
    const int32_t cell = index / static_cast<int32_t>(anchors_);
    const int64_t anchor = index - cell * anchors_;
    const int32_t y = cell / static_cast<int32_t>(problem_.width);
    const int64_t x = cell - y * problem_.width;
    Proposal<Real> proposal{{}, score(cell, anchor), is_padding(y, x)};
    const Real min_size = static_cast<Real>(problem_.min_size) * info_[2];
    bool small = false;
    for (int axis = 0; axis < 2; ++axis) {
      const auto shift = static_cast<Real>((axis == 0 ? x : y) * problem_.stride);
      Real low = static_cast<Real>(problem_.anchors[4 * anchor + axis]) + shift;
      Real high = static_cast<Real>(problem_.anchors[4 * anchor + axis + 2]) + shift;
      const Real first = channel(deltas_, 4, cell, 4 * anchor + axis);
      const Real second = channel(deltas_, 4, cell, 4 * anchor + axis + 2);
      if (problem_.corner_deltas) {
        low += first;
        high += second;
      } else {
        const Real size = high - low + 1;
        const Real centre = first * size + (low + (size - 1) / 2);
        const Real reach = (std::exp(second) * size - 1) / 2;
        low = centre - reach;
        high = centre + reach;
      }
      const Real last = info_[1 - axis] - 1;
      proposal.corners[axis] = low = greater(lesser(low, last), Real{0});
      proposal.corners[axis + 2] = high = greater(lesser(high, last), Real{0});
      small |= high - low + 1 < min_size;
    }
    for (int i = 0; small && i < 4; ++i) proposal.corners[i] += (i < 2 ? -min_size : min_size) / 2;
    proposal.rejected |= small;
    if (proposal.rejected) proposal.score = kRejectedScore;
    return proposal;
  }

 private:
  Real channel(const Real* map, int per_anchor, int64_t cell, int64_t index) const {
    return map[problem_.channels_last ? cell * per_anchor * anchors_ + index
                                      : index * cells_ + cell];
  }

  Real score(int64_t cell, int64_t anchor) const {
    return channel(probabilities_, 2, cell, anchors_ + anchor);
  }

  bool is_padding(int64_t y, int64_t x) const {
    const auto stride = static_cast<Real>(problem_.stride);
    return static_cast<Real>(y) >= std::trunc(info_[0] / stride) ||
           static_cast<Real>(x) >= std::trunc(info_[1] / stride);
  }

  const ProposalProblem& problem_;
  int64_t anchors_, cells_;
  const Real *probabilities_, *deltas_, *info_;
};

// Yields the candidates by falling score, and decodes as few as it can. Decoding changes a score
// only by rejecting the candidate, which sets the score to -1. So the candidates with scores above
// -1 are ranked undecoded, and each is decoded when its turn comes. The tail, which is the rejected
// candidates and all others at or below -1, is decoded and ranked only if the better candidates run
// out.
template <class Real>
class BestFirst {
 public:
  BestFirst(const ImageProposals<Real>& image, int64_t expected)
      : image_(image), expected_(expected), scores_(image.count(), kRejectedScore) {
    image.for_scores([&](int64_t index, Real score) { scores_[index] = score; });
  }

  Candidate<OverlapRule<Real>> next(const OverlapRule<Real>& rule) {
    while (true) {
      const int32_t index = ranking_.next();
      if (index < 0) {
        if (in_tail_) return {{}, 0, -1};
        rank_tail();
        continue;
      }
      const Proposal<Real> proposal = image_.decode(index);
      if (in_tail_ || !proposal.rejected) return {rule.box(proposal.corners), 0, index};
    }
  }

 private:
  struct IsInPart {
    const Real* scores;
    bool tail;
    bool operator()(int32_t index) const { return (scores[index] <= kRejectedScore) == tail; }
  };

  Ranking<Real, IsInPart> ranking_of_part() const {
    return {scores_.data(), image_.count(), expected_, {scores_.data(), in_tail_}};
  }

  void rank_tail() {
    in_tail_ = true;
    for (int32_t index = 0; index < image_.count(); ++index)
      scores_[index] = image_.decode(index).score;
    ranking_ = ranking_of_part();
  }

  const ImageProposals<Real>& image_;
  int64_t expected_;
  std::vector<Real> scores_;
  bool in_tail_ = false;
  Ranking<Real, IsInPart> ranking_ = ranking_of_part();
};

template <class Real>
void propose(const ProposalProblem& problem, int64_t entry, const Team& team) {
  const ImageProposals<Real> image(problem, entry);
  const OverlapRule<Real> rule{static_cast<Real>(problem.threshold), 1};
  int64_t allowed = problem.pre_nms_size > 0 ? problem.pre_nms_size : image.count();
  BestFirst<Real> candidates(image, std::min(allowed, 2 * problem.size));
  const std::vector<int32_t> kept = keep_greedily(team, rule, problem.size, [&] {
    return allowed-- > 0 ? candidates.next(rule) : Candidate<OverlapRule<Real>>{{}, 0, -1};
  });

  const auto count = static_cast<int64_t>(kept.size());
  for (int64_t i = 0, row = entry * problem.size; i < problem.size; ++i, ++row) {
    const Proposal<Real> proposal =
        count == 0 ? Proposal<Real>{{}, kRejectedScore, true} : image.decode(kept[i % count]);
    std::copy_n(proposal.corners, 4, static_cast<Real*>(problem.boxes) + 4 * row);
    static_cast<Real*>(problem.scores)[row] = proposal.score;
    problem.valid[row] = i < count && !proposal.rejected;
  }
}

}  // namespace

template <>
void solve(const ProposalProblem& problem) {
  const int64_t candidates = problem.height * problem.width * problem.anchors_per_cell;
  const Team team(5.0 * static_cast<double>(problem.batch * candidates) +
                  suppression_nanoseconds(problem.batch, candidates, problem.size));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto type) { propose<decltype(type)>(problem, entry, team); });
  });
}

}  // namespace roipool::cpu
