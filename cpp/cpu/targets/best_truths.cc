// Finds each box's truth of highest IoU. A task compares a run of boxes with every valid truth, and
// notes each truth's highest IoU within the run. To find the boxes that tie for a truth's highest
// IoU over all runs, only the runs that reached that IoU are read again.
#include "cpu/solve.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "common/targets/best_truths.h"
#include "cpu/runtime/team.h"
#include "cpu/targets/best_truths.h"

namespace roipool::cpu {
namespace {

template <class Real>
class Matcher {
 public:
  Matcher(const BestTruthsProblem& problem, int64_t entry)
      : problem_(problem), entry_(entry), runs_(ceil_div(problem.rows, kRunOfBoxes)) {
    for (int32_t index = 0; index < problem.truths; ++index) {
      if (is_true(problem.valid[entry * problem.truths + index])) valid_.push_back(index);
    }
    highest_.resize(valid_.size() * runs_);
  }

  void match(const Team& team) {
    team.run(runs_, [&](int64_t run, int /*thread*/) { match_run(run); });
    for (size_t place = 0; place < valid_.size() && problem_.with_ties && runs_ > 0; ++place) {
      mark_ties(place);
    }
  }

 private:
  static Box<Real> box_at(const void* rows, int64_t index) {
    return OverlapRule<Real>{}.box(static_cast<const Real*>(rows) + 4 * index);
  }

  Box<Real> truth(size_t place) const {
    return box_at(problem_.truth, entry_ * problem_.truths + valid_[place]);
  }

  int64_t first_of(int64_t run) const { return entry_ * problem_.rows + run * kRunOfBoxes; }

  int length_of(int64_t run) const {
    return static_cast<int>(std::min<int64_t>(kRunOfBoxes, problem_.rows - run * kRunOfBoxes));
  }

  void match_run(int64_t run) {
    const int64_t first = first_of(run);
    const int count = length_of(run);
    const auto boxes = std::make_unique<RunOfBoxes<Real>>();
    for (int i = 0; i < round_up(count, kBlockSize); ++i) {
      // A box without area fills up the last block.
      boxes->blocks[i / kBlockSize].put(
          i % kBlockSize, i < count ? box_at(problem_.boxes, first + i) : Box<Real>{});
    }
    std::fill_n(boxes->best, kRunOfBoxes, -std::numeric_limits<Real>::infinity());
    std::fill_n(boxes->indices, kRunOfBoxes, -1);
    for (size_t place = 0; place < valid_.size(); ++place) {
      highest_[place * runs_ + run] =
          offer_truth_kernel<Real>()(truth(place), valid_[place], *boxes, count);
    }
    std::copy_n(boxes->best, count, static_cast<Real*>(problem_.best) + first);
    std::copy_n(boxes->indices, count, problem_.indices + first);
    std::fill_n(problem_.is_closest + first, count, Boolean{});
  }

  void mark_ties(size_t place) const {
    const Real* const of_runs = &highest_[place * runs_];
    const Real highest = *std::max_element(of_runs, of_runs + runs_);
    const Box<Real> own = truth(place);
    for (int64_t run = 0; run < runs_ && highest > 0; ++run) {
      if (of_runs[run] != highest) continue;
      for (int64_t i = first_of(run); i < first_of(run) + length_of(run); ++i) {
        if (iou_or_zero<Real>(own, box_at(problem_.boxes, i)) == highest) {
          problem_.is_closest[i] = Boolean{1};
        }
      }
    }
  }

  const BestTruthsProblem& problem_;
  int64_t entry_, runs_;
  std::vector<int32_t> valid_;
  std::vector<Real> highest_;  // [valid truths, runs]
};

}  // namespace

template <>
void solve(const BestTruthsProblem& problem) {
  const Team team(10.0 * static_cast<double>(problem.batch * problem.rows));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element,
              [&](auto type) { Matcher<decltype(type)>(problem, entry).match(team); });
  });
}

}  // namespace roipool::cpu
