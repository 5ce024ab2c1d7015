// The evaluator's matching. COCO matches each image 40 times, once for each threshold and range of
// area. Each such pair is a level. Here a level is a bit of a word, so one visit to a detection
// serves all the levels.
//
// The detections are visited by falling score. A detection lists the truths that it overlaps by the
// lowest threshold or more, best first. These truths are its candidates. A level is open until the
// detection has a truth there. Each candidate in turn claims the open levels whose threshold its
// overlap reaches and at which it is still free.
#include "cpu/solve.h"

#include <algorithm>
#include <vector>

#include "common/boxes/overlap.h"
#include "common/evaluation/judge.h"
#include "common/selection/rank.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {
namespace {

using Word = uint64_t;
constexpr int64_t kLevelsInAWord = 64;

// A vector that every instruction set has.
template <class Real>
struct SixteenBytes {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute of an alias in a template
  typedef Real Lanes __attribute__((vector_size(16)));
};

// Sets of the levels in one word, as bit masks: the levels of each range of area, and the levels
// whose threshold an overlap reaches.
template <class Real>
class LevelSets {
 public:
  LevelSets(const JudgeProblem& problem, const Real* thresholds, int64_t word)
      : of_range_(problem.ranges) {
    const int64_t first = word * kLevelsInAWord;
    const int64_t last = problem.levels() - 1;
    for (int64_t level = first; level <= lesser(last, first + kLevelsInAWord - 1); ++level) {
      const Word bit = Word{1} << (level - first);
      const int64_t like = level == last ? 0 : level;
      (level == last ? without_classes : within_classes) |= bit;
      of_range_[like / problem.thresholds] |= bit;
      add_threshold(thresholds[like % problem.thresholds], bit);
    }
  }

  Word within_classes = 0, without_classes = 0;

  // The levels of the ranges whose flag is true. The flags are `stride` apart.
  Word in_ranges(const Boolean* flags, int64_t stride) const {
    Word levels = 0;
    for (const Word of_range : of_range_) {
      levels |= is_true(*flags) ? of_range : 0;
      flags += stride;
    }
    return levels;
  }

  Word reached_by(Real overlap) const {
    Word levels = 0;
    for (const Threshold& threshold : thresholds_) {
      levels |= overlap >= threshold.value ? threshold.levels : 0;
    }
    return levels;
  }

  Real lowest_threshold() const { return lowest_; }

 private:
  struct Threshold {
    Real value;
    Word levels;
  };

  void add_threshold(Real value, Word bit) {
    lowest_ = lesser(lowest_, value);
    for (Threshold& known : thresholds_) {
      if (known.value != value) continue;
      known.levels |= bit;
      return;
    }
    thresholds_.push_back({value, bit});
  }

  std::vector<Word> of_range_;
  std::vector<Threshold> thresholds_;
  Real lowest_ = static_cast<Real>(__builtin_inf());
};

// A hash table that counts how often each class has been seen so far.
class ClassCounts {
 public:
  explicit ClassCounts(size_t most_classes) {
    while (size_t{1} << bits_ < 2 * most_classes) ++bits_;
    slots_.resize(size_t{1} << bits_);
  }

  // Returns the class's count before this call.
  int32_t add(int32_t label) {
    size_t place = static_cast<uint64_t>(label) * 0x9E3779B97F4A7C15U >> (64 - bits_);
    while (slots_[place].count != 0 && slots_[place].label != label) {
      place = (place + 1) & (slots_.size() - 1);
    }
    slots_[place].label = label;
    return slots_[place].count++;
  }

 private:
  struct Slot {
    int32_t label, count;
  };

  int bits_ = 1;
  std::vector<Slot> slots_;
};

// Gives each valid detection of an image its rank, and returns those detections by falling score.
template <class Score>
std::vector<int32_t> rank_detections(const JudgeProblem& problem, int64_t entry) {
  const int64_t first = entry * problem.detections;
  const Score* const scores = static_cast<const Score*>(problem.scores) + first;
  std::vector<Ranked<Score>> ranked;
  ranked.reserve(problem.detections);
  for (int32_t detection = 0; detection < problem.detections; ++detection) {
    if (!is_true(problem.valid[first + detection])) continue;
    ranked.push_back({rank_key<Score>(scores[detection]), detection});
  }
  if (!std::is_sorted(ranked.begin(), ranked.end())) std::sort(ranked.begin(), ranked.end());

  std::fill_n(problem.ranks + first, problem.detections, -1);
  ClassCounts counts(ranked.size());
  std::vector<int32_t> order(ranked.size());
  for (size_t place = 0; place < ranked.size(); ++place) {
    order[place] = ranked[place].index;
    problem.ranks[first + order[place]] = counts.add(problem.classes[first + order[place]]);
  }
  return order;
}

// Judges one image's detections at the levels of one word.
template <class Real>
class ImageJudge {
 public:
  ImageJudge(const JudgeProblem& problem, int64_t entry, int64_t word)
      : problem_(problem),
        entry_(entry),
        word_(word),
        levels_(problem,
                static_cast<const Real*>(problem.threshold_values) + entry * problem.thresholds,
                word) {
    const Boolean* const must_be_found =
        problem.must_be_found + entry * problem.ranges * problem.truths;
    for (int32_t index = 0; index < problem.truths; ++index) {
      const int64_t row = entry * problem.truths + index;
      if (!is_true(problem.truth_valid[row])) continue;
      const Box<Real> box = problem.boxes ? box_at(problem.truth_boxes, row) : Box<Real>{};
      if (box.area != box.area) continue;  // a box with a NaN overlaps nothing
      truths_.push_back({box, index, problem.truth_classes[row], is_true(problem.crowd[row]),
                         levels_.in_ranges(must_be_found + index, problem.truths)});
    }
    lanes_.resize(round_up(static_cast<int64_t>(truths_.size()), kBlock) / kLanes);
    for (size_t place = 0; place < truths_.size(); ++place) {
      const Box<Real>& box = truths_[place].box;
      Box<Lanes>& lanes = lanes_[place / kLanes];
      lanes.x1[place % kLanes] = box.x1;
      lanes.y1[place % kLanes] = box.y1;
      lanes.x2[place % kLanes] = box.x2;
      lanes.y2[place % kLanes] = box.y2;
    }
  }

  void judge(int32_t detection) {
    const int64_t row = entry_ * problem_.detections + detection;
    const bool is_within_limit = problem_.ranks[row] < problem_.limit;
    Verdicts verdicts{levels_.within_classes | (is_within_limit ? levels_.without_classes : 0)};
    list_candidates(row);
    if (problem_.by_voc_rule) {
      match_as_voc(row, verdicts);
    } else {
      match_as_coco(row, verdicts);
    }
    const Boolean* const may_be_negative =
        problem_.may_be_negative + entry_ * problem_.ranges * problem_.detections + detection;
    store(problem_.positive, row, verdicts.positive);
    store(problem_.negative, row,
          (verdicts.open | verdicts.repeated) &
              levels_.in_ranges(may_be_negative, problem_.detections));
  }

 private:
  struct Truth {
    Box<Real> box;
    int32_t index, label;
    bool is_crowd;
    Word must_be_found;
    Word taken = 0;
  };

  struct Candidate {
    Real overlap;
    Truth* truth;
    Word levels;  // the levels at which the overlap and the classes allow a match
  };

  struct Verdicts {
    Word open;  // the levels at which the detection has no truth yet
    Word positive = 0;
    Word repeated = 0;  // under VOC's rule, the levels at which its truth was already taken
  };

  using Lanes = typename SixteenBytes<Real>::Lanes;
  static constexpr uint32_t kLanes = 16 / sizeof(Real), kBlock = 8;
  static constexpr OverlapRule<Real> kRule{};

  static Box<Real> box_at(const void* boxes, int64_t row) {
    return kRule.box(static_cast<const Real*>(boxes) + 4 * row);
  }

  // Returns a bit for each of the `kBlock` truths from `first`, set if the truth shares an area of
  // at least `least_shared` with the box. The test has no branch, as a branch here could not be
  // predicted.
  uint32_t near_truths(const Box<Real>& box, Real least_shared, uint32_t first) const {
    const Lanes zero{};
    const Box<Lanes> spread{zero + box.x1, zero + box.y1, zero + box.x2, zero + box.y2, zero};
    uint32_t near = 0;
    for (uint32_t part = 0; part < kBlock / kLanes; ++part) {
      const auto is_near = kRule.most_shared(spread, lanes_[first / kLanes + part]) >= least_shared;
      for (uint32_t lane = 0; lane < kLanes; ++lane) {
        near |= static_cast<uint32_t>(is_near[lane]) & 1U << (part * kLanes + lane);
      }
    }
    return near;
  }

  void list_candidates(int64_t row) {
    candidates_.clear();
    const auto consider = [&](Truth& truth, Real overlap) {
      if (!(overlap >= levels_.lowest_threshold())) return;
      const Word allowed =
          truth.label == problem_.classes[row] ? ~Word{0} : levels_.without_classes;
      candidates_.push_back({overlap, &truth, levels_.reached_by(overlap) & allowed});
    };
    if (problem_.boxes) {
      const Box<Real> box = box_at(problem_.boxes, row);
      // An overlap is at most the shared area divided by the detection's area. The factor 0.99
      // leaves a margin for rounding.
      const Real least_shared = Real{0.99} * levels_.lowest_threshold() * box.area;
      for (uint32_t first = 0; first < truths_.size(); first += kBlock) {
        for (uint32_t near = near_truths(box, least_shared, first); near != 0; near &= near - 1) {
          const size_t place = first + __builtin_ctz(near);
          if (place >= truths_.size()) break;
          Truth& truth = truths_[place];
          const Real shared = kRule.most_shared(box, truth.box);
          consider(truth, truth.is_crowd ? shared / box.area : kRule.iou(box, truth.box, shared));
        }
      }
    } else {
      const Real* const overlaps =
          static_cast<const Real*>(problem_.overlaps) + row * problem_.truths;
      for (Truth& truth : truths_) consider(truth, overlaps[truth.index]);
    }
    if (candidates_.size() < 2) return;
    // Of equal overlaps, VOC takes the first truth and COCO the last.
    std::sort(candidates_.begin(), candidates_.end(), [&](const Candidate& a, const Candidate& b) {
      if (a.overlap != b.overlap) return a.overlap > b.overlap;
      return problem_.by_voc_rule ? a.truth < b.truth : a.truth > b.truth;
    });
  }

  void take(int64_t row, Truth& truth, Word levels, Verdicts& verdicts) const {
    truth.taken |= levels;
    verdicts.positive |= levels;
    if ((levels & levels_.without_classes) != 0) problem_.partner_classes[row] = truth.label;
  }

  // At each level, the detection takes the best free truth that must be found. Failing that, it
  // takes the best free truth that is ignored.
  void match_as_coco(int64_t row, Verdicts& verdicts) const {
    for (const auto& [overlap, truth, levels] : candidates_) {
      const Word claimed = verdicts.open & levels & ~truth->taken & truth->must_be_found;
      take(row, *truth, claimed, verdicts);
      verdicts.open &= ~claimed;
    }
    for (const auto& [overlap, truth, levels] : candidates_) {
      const Word claimed = verdicts.open & levels & ~truth->taken;
      if (!truth->is_crowd) truth->taken |= claimed;
      verdicts.open &= ~claimed;
    }
  }

  // At each level, the detection is matched to its best truth, whether or not that truth is free.
  void match_as_voc(int64_t row, Verdicts& verdicts) const {
    for (const auto& [overlap, truth, levels] : candidates_) {
      const Word counted = verdicts.open & levels & truth->must_be_found;
      verdicts.repeated |= counted & truth->taken;
      take(row, *truth, counted & ~truth->taken, verdicts);
      verdicts.open &= ~levels;
    }
  }

  void store(std::uint8_t* table, int64_t row, Word levels) const {
    const int64_t bytes = bytes_for_levels(problem_.levels());
    for (int64_t byte = 8 * word_; byte < lesser(bytes, 8 * word_ + 8); ++byte, levels >>= 8) {
      table[row * bytes + byte] = static_cast<std::uint8_t>(levels);
    }
  }

  const JudgeProblem& problem_;
  int64_t entry_, word_;
  LevelSets<Real> levels_;
  std::vector<Truth> truths_;      // only the valid truths
  std::vector<Box<Lanes>> lanes_;  // the boxes of `truths_` again, in vectors
  std::vector<Candidate> candidates_;
};

void judge_image(const JudgeProblem& problem, int64_t entry) {
  const int64_t first = entry * problem.detections;
  const int64_t bytes = bytes_for_levels(problem.levels());
  std::fill_n(problem.partner_classes + first, problem.detections, 0);
  std::fill_n(problem.positive + first * bytes, problem.detections * bytes, 0);
  std::fill_n(problem.negative + first * bytes, problem.detections * bytes, 0);
  const std::vector<int32_t> order = with_real(problem.score_element, [&](auto score) {
    return rank_detections<decltype(score)>(problem, entry);
  });
  with_real(problem.element, [&](auto real) {
    for (int64_t word = 0; word * kLevelsInAWord < problem.levels(); ++word) {
      ImageJudge<decltype(real)> judge(problem, entry, word);
      for (const int32_t detection : order) judge.judge(detection);
    }
  });
}

}  // namespace

template <>
void solve(const JudgeProblem& problem) {
  const Team team(50.0 * static_cast<double>(problem.batch * problem.detections));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) { judge_image(problem, entry); });
}

}  // namespace roipool::cpu
