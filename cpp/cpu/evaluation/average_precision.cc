// COCO's average precision: the mean of each curve over 101 recalls.
#include "cpu/solve.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/evaluation/curves.h"

namespace roipool::cpu {

template <>
void solve(const CurvesProblem& problem);

namespace {

constexpr int64_t kSteps = 101;

// From an entry's [images, levels, detections] to a row of bits for each detection.
std::vector<std::uint8_t> as_bits(const AveragePrecisionProblem& problem, const Boolean* flags) {
  const int64_t bytes = bytes_for_levels(problem.levels);
  std::vector<std::uint8_t> bits(problem.images * problem.detections * bytes);
  for (int64_t image = 0; image < problem.images; ++image) {
    for (int64_t level = 0; level < problem.levels; ++level) {
      for (int64_t detection = 0; detection < problem.detections; ++detection) {
        const int64_t row = image * problem.detections + detection;
        bits[row * bytes + level / 8] |= static_cast<int>(is_true(*flags++)) << level % 8;
      }
    }
  }
  return bits;
}

bool judges_an_unknown_class(const CurvesProblem& curves) {
  for (int64_t row = 0; row < curves.detections; ++row) {
    if (curves.labels[row] < curves.classes) continue;
    for (int64_t at = row * curves.bytes; at < (row + 1) * curves.bytes; ++at) {
      if ((curves.positive[at] | curves.negative[at]) != 0) return true;
    }
  }
  return false;
}

void average(const AveragePrecisionProblem& problem, int64_t entry) {
  const int64_t rows = problem.images * problem.detections;
  const int64_t count = problem.levels * problem.classes;
  const std::vector positive = as_bits(problem, problem.positive + entry * rows * problem.levels);
  const std::vector negative = as_bits(problem, problem.negative + entry * rows * problem.levels);
  std::vector<int64_t> truths(count);
  for (int64_t curve = 0; curve < count; ++curve) {
    truths[curve] = problem.truths[entry * problem.classes + curve % problem.classes];
  }
  double recalls[kSteps];
  for (int step = 0; step < kSteps; ++step) recalls[step] = step * 0.01;  // as NumPy's linspace
  const void* const scores = with_real(problem.score_element, [&](auto score) -> const void* {
    return static_cast<const decltype(score)*>(problem.scores) + entry * rows;
  });

  std::vector<double> precision(count * kSteps);
  std::vector<int64_t> found(count);
  const CurvesProblem curves{problem.score_element,
                             rows,
                             problem.levels,
                             problem.classes,
                             kSteps,
                             bytes_for_levels(problem.levels),
                             scores,
                             problem.labels + entry * rows,
                             positive.data(),
                             negative.data(),
                             truths.data(),
                             recalls,
                             precision.data(),
                             found.data()};
  solve(curves);

  const bool has_meaning =
      !judges_an_unknown_class(curves) &&
      std::equal(found.begin(), found.end(), truths.begin(), std::less_equal<>());
  for (int64_t curve = 0; curve < count; ++curve) {
    const double* const steps = &precision[curve * kSteps];
    const auto mean = static_cast<float>(std::accumulate(steps, steps + kSteps, 0.0) / kSteps);
    problem.averages[entry * count + curve] =
        has_meaning && truths[curve] > 0 ? mean : not_a_number<float>();
  }
}

}  // namespace

template <>
void solve(const AveragePrecisionProblem& problem) {
  if (problem.levels * problem.classes == 0) return;
  for (int64_t entry = 0; entry < problem.batch; ++entry) average(problem, entry);
}

}  // namespace roipool::cpu
