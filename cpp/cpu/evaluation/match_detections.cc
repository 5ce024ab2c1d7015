// COCO's matching. Most detections come near no truth of their class, and are negative at every
// threshold. Only the other detections are sorted by score. Each of them lists its candidates,
// which are the near truths of its class: first the truths that count, and then by falling overlap.
// At each threshold the detection takes the first candidate that is close enough and still free.
#include "cpu/solve.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <tuple>
#include <vector>

#include "common/evaluation/match_detections.h"
#include "common/selection/rank.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {
namespace {

template <class Real>
class ImageMatcher {
 public:
  ImageMatcher(const MatchDetectionsProblem& problem, int64_t entry)
      : problem_(problem),
        entry_(entry),
        thresholds_(static_cast<const Real*>(problem.thresholds) + entry * problem.levels),
        outcomes_(problem.outcomes + entry * problem.levels * problem.detections) {
    for (int64_t level = 0; level < problem.levels; ++level) {
      lowest_ = lesser(lowest_, thresholds_[level]);
    }
    truths_.reserve(problem.truths);
    for (int32_t index = 0; index < problem.truths; ++index) {
      const int64_t at = entry * problem.truths + index;
      if (!is_true(problem.truth_valid[at])) continue;
      const bool is_crowd = is_true(problem.crowd[at]);
      const bool counts = !is_crowd && !is_true(problem.ignored[at]);
      truths_.push_back({index, problem.truth_classes[at], counts, is_crowd});
    }
    is_taken_.resize(truths_.size() * problem.levels);
  }

  template <class Score>
  void match(const Score* scores) {
    if (problem_.levels == 0) return;
    const Boolean* const valid = problem_.valid + row_of(0);
    std::transform(valid, valid + problem_.detections, outcomes_,
                   [](Boolean is_valid) { return is_true(is_valid) ? kNegative : kNeither; });
    for (int64_t level = 1; level < problem_.levels; ++level) {
      std::copy_n(outcomes_, problem_.detections, outcomes_ + level * problem_.detections);
    }
    std::vector<Ranked<Score>> contenders;
    contenders.reserve(problem_.detections);
    for (int32_t detection = 0; detection < problem_.detections; ++detection) {
      if (is_true(valid[detection]) && has_candidate(detection)) {
        contenders.push_back({rank_key<Score>(scores[row_of(detection)]), detection});
      }
    }
    std::sort(contenders.begin(), contenders.end());
    for (const Ranked<Score>& contender : contenders) take_a_truth(contender.index);
  }

 private:
  struct Truth {
    int32_t index, label;
    bool counts, is_crowd;
  };

  struct Candidate {
    bool counts;
    Real overlap;
    size_t place;  // the candidate's place in `truths_`

    bool operator>(const Candidate& other) const {
      return std::tie(counts, overlap, place) > std::tie(other.counts, other.overlap, other.place);
    }
  };

  int64_t row_of(int32_t detection) const { return entry_ * problem_.detections + detection; }

  int32_t& outcome(int64_t level, int32_t detection) const {
    return outcomes_[level * problem_.detections + detection];
  }

  Real overlap_of(int32_t detection, const Truth& truth) const {
    return static_cast<const Real*>(
        problem_.overlaps)[row_of(detection) * problem_.truths + truth.index];
  }

  // Whether the truth has the detection's class and overlaps it by at least the lowest threshold.
  // The test has no branch, as a branch here could not be predicted.
  bool is_candidate(int32_t detection, const Truth& truth) const {
    const bool is_of_class = truth.label == problem_.classes[row_of(detection)];
    const bool is_near = overlap_of(detection, truth) >= lowest_;
    return is_of_class & is_near;
  }

  bool has_candidate(int32_t detection) const {
    int count = 0;
    for (const Truth& truth : truths_) count += is_candidate(detection, truth);
    return count > 0;
  }

  void take_a_truth(int32_t detection) {
    candidates_.clear();
    for (size_t place = 0; place < truths_.size(); ++place) {
      const Truth& truth = truths_[place];
      if (is_candidate(detection, truth)) {
        candidates_.push_back({truth.counts, overlap_of(detection, truth), place});
      }
    }
    std::sort(candidates_.begin(), candidates_.end(), std::greater<>());
    for (int64_t level = 0; level < problem_.levels; ++level) {
      for (const Candidate& candidate : candidates_) {
        const size_t slot = candidate.place * problem_.levels + level;
        if (!(candidate.overlap >= thresholds_[level]) || is_taken_[slot] != 0) continue;
        const Truth& truth = truths_[candidate.place];
        is_taken_[slot] = !truth.is_crowd;
        outcome(level, detection) = truth.counts ? truth.index : kNeither;
        break;
      }
    }
  }

  const MatchDetectionsProblem& problem_;
  int64_t entry_;
  const Real* thresholds_;
  int32_t* outcomes_;
  Real lowest_ = std::numeric_limits<Real>::infinity();
  std::vector<Truth> truths_;           // only the valid truths
  std::vector<std::uint8_t> is_taken_;  // [valid truths, levels]
  std::vector<Candidate> candidates_;
};

}  // namespace

template <>
void solve(const MatchDetectionsProblem& problem) {
  const Team team(30.0 * static_cast<double>(problem.batch * problem.detections));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element, [&](auto real) {
      with_real(problem.score_element, [&](auto score) {
        ImageMatcher<decltype(real)>(problem, entry)
            .match(static_cast<const decltype(score)*>(problem.scores));
      });
    });
  });
}

}  // namespace roipool::cpu
