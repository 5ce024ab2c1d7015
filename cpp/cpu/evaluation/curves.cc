// Curves of precision by recall. The detections are sorted by score once, and dealt to their
// classes. One walk down a class's detections then serves every level: it counts each level's
// negatives, and notes the precision at each positive. Precision rises only at a positive, so the
// best precision at a recall or beyond is the greatest of those noted from the positive that
// reaches the recall onward.
#include "cpu/solve.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "common/evaluation/curves.h"
#include "common/selection/rank.h"
#include "cpu/planning/radix_sort.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {
namespace {

// The detections that take part, by falling score.
template <class Score>
std::vector<int32_t> by_score(const CurvesProblem& problem) {
  const auto* const scores = static_cast<const Score*>(problem.scores);
  std::vector<Ranked<Score>> ranked;
  std::vector<Ranked<Score>> spare;
  ranked.reserve(problem.detections);
  for (int32_t detection = 0; detection < problem.detections; ++detection) {
    if (problem.labels[detection] < 0 || problem.labels[detection] >= problem.classes) continue;
    ranked.push_back({rank_key<Score>(scores[detection]), detection});
  }
  radix_sort(ranked, spare, [](const Ranked<Score>& item) { return item.key; });
  spare = std::vector<Ranked<Score>>();
  std::vector<int32_t> order(ranked.size());
  std::transform(ranked.begin(), ranked.end(), order.begin(),
                 [](const Ranked<Score>& item) { return item.index; });
  return order;
}

// Class `k` has the detections from `starts[k]` to `starts[k + 1]`, by falling score.
struct ByClass {
  std::vector<int64_t> starts;
  std::vector<int32_t> detections;

  ByClass(const CurvesProblem& problem, const std::vector<int32_t>& order)
      : starts(problem.classes + 1), detections(order.size()) {
    for (const int32_t detection : order) ++starts[problem.labels[detection] + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<int64_t> next = starts;
    for (const int32_t detection : order) detections[next[problem.labels[detection]]++] = detection;
  }
};

struct Positive {
  int32_t detection;
  int32_t negatives_before;
};

// For each level, the positives among these detections.
std::vector<std::vector<Positive>> positives_of(const CurvesProblem& problem, const int32_t* begin,
                                                const int32_t* end) {
  std::vector<std::vector<Positive>> positives(8 * problem.bytes);
  std::vector<int32_t> negatives(8 * problem.bytes);
  for (const int32_t* detection = begin; detection != end; ++detection) {
    const int64_t first = *detection * problem.bytes;
    for (int64_t byte = 0; byte < problem.bytes; ++byte) {
      const unsigned is_positive = problem.positive[first + byte];
      const unsigned is_negative = problem.negative[first + byte] & ~is_positive;
      for (unsigned left = is_positive; left != 0; left &= left - 1) {
        const int64_t level = 8 * byte + __builtin_ctz(left);
        positives[level].push_back({*detection, negatives[level]});
      }
      static constexpr unsigned kBits[]{1, 2, 4, 8, 16, 32, 64, 128};
      int32_t* const counts = &negatives[8 * byte];
#pragma GCC unroll 1  // so that the compiler vectorises the loop
      for (int bit = 0; bit < 8; ++bit) counts[bit] += (is_negative & kBits[bit]) != 0;
    }
  }
  return positives;
}

// The fewest positives whose recall, as a rounded quotient, is at least `recall`.
int64_t positives_for(double recall, double truths) {
  double count = std::floor(recall * truths);
  while (count / truths < recall) ++count;
  return static_cast<int64_t>(count);
}

// `curve` is the index of a level and a class. `best_detection` is the class's detection of highest
// score, or -1 if the class has no detection.
void draw_curve(const CurvesProblem& problem, int64_t curve, const std::vector<Positive>& positives,
                int32_t best_detection) {
  const auto found = static_cast<int64_t>(positives.size());
  std::vector<double> best(found + 1);  // the best precision from each positive onward
  for (int64_t count = found; count > 0; --count) {
    const auto true_ones = static_cast<double>(count);
    const double precision = true_ones / (true_ones + positives[count - 1].negatives_before);
    best[count - 1] = greater(best[count], precision);
  }
  const auto truths = static_cast<double>(greater<int64_t>(problem.truths[curve], 1));
  problem.found[curve] = found;
  if (problem.area) problem.area[curve] = std::accumulate(best.begin(), best.end(), 0.0) / truths;
  for (int64_t step = 0; step < problem.steps; ++step) {
    const int64_t needed = positives_for(problem.recalls[step], truths);
    const int64_t at = curve * problem.steps + step;
    problem.precision[at] = best[clip<int64_t>(needed - 1, 0, found)];
    if (!problem.reached_by) continue;
    problem.reached_by[at] = needed == 0       ? best_detection
                             : needed <= found ? positives[needed - 1].detection
                                               : -1;
  }
}

// Fills `f1_sums` and `order`. The sum is updated detection by detection, as a detection changes
// only its own class's F1, which is 2 * positives / (kept + truths).
void sum_f1(const CurvesProblem& problem, const std::vector<int32_t>& order) {
  struct Tally {
    double positives, kept, f1;
  };
  std::vector<Tally> tallies(problem.classes);
  long double sum = 0;  // wide, as millions of changes are added
  for (size_t place = 0; place < order.size(); ++place) {
    const int32_t label = problem.labels[order[place]];
    const int is_positive = problem.positive[order[place] * problem.bytes] & 1;
    const int is_negative = problem.negative[order[place] * problem.bytes] & 1;
    Tally& tally = tallies[label];
    tally.positives += is_positive;
    tally.kept += is_positive | is_negative;
    const auto truths = static_cast<double>(problem.truths[label]);
    const double f1 = 2 * tally.positives / greater(tally.kept + truths, 1.0);
    sum += f1 - std::exchange(tally.f1, f1);
    problem.f1_sums[place] = static_cast<double>(sum);
  }
  std::copy(order.begin(), order.end(), problem.order);
}

}  // namespace

template <>
void solve(const CurvesProblem& problem) {
  const std::vector<int32_t> order = with_real(
      problem.score_element, [&](auto score) { return by_score<decltype(score)>(problem); });
  const ByClass by_class(problem, order);
  const Team team(20.0 * static_cast<double>(order.size()) +
                  3.0 * static_cast<double>(problem.levels * problem.classes * problem.steps));
  team.run(problem.classes + 1, [&](int64_t task, int /*thread*/) {
    if (task == 0) {
      if (problem.f1_sums) sum_f1(problem, order);
      return;
    }
    const int64_t label = task - 1;
    const int32_t* const begin = by_class.detections.data() + by_class.starts[label];
    const int32_t* const end = by_class.detections.data() + by_class.starts[label + 1];
    const std::vector<std::vector<Positive>> positives = positives_of(problem, begin, end);
    for (int64_t level = 0; level < problem.levels; ++level) {
      draw_curve(problem, level * problem.classes + label, positives[level],
                 begin == end ? -1 : *begin);
    }
  });
}

}  // namespace roipool::cpu
