// The task-aligned assigner. A thread takes a whole image, and stores nothing for each pair of a
// row and a truth. A row is one prediction: a point, a box and its scores.
//
// A truth's candidates are the rows whose points lie within its reach. Each truth keeps its best
// few candidates in a heap. The points are taken in runs, which on a grid are parts of one or two
// lines, and a truth skips the runs whose bounds its reach does not meet. The few rows that several
// truths chose are then compared with every truth.
#include "cpu/solve.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "common/boxes/complete_iou.h"
#include "common/targets/task_aligned.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {
namespace {

constexpr int32_t kNobody = -1;
constexpr int32_t kSeveral = -2;
constexpr int64_t kRun = 16;

template <class Real>
struct Truth {
  int32_t index, label;
  Box<Real> box;
  Box<Real> reach;  // the box, with each side grown to at least `min_side`
  Real angle;
  Real most_overlap = 0, most_alignment = 0;  // over the rows that this truth gets

  // Whether some of the rectangle from `low` to `high` is strictly inside the reach.
  bool meets(const Real* low, const Real* high) const {
    return high[0] > reach.x1 && low[0] < reach.x2 && high[1] > reach.y1 && low[1] < reach.y2;
  }
};

template <class Real>
class Assigner {
 public:
  Assigner(const TaskAlignedProblem& problem, int64_t entry)
      : problem_(problem),
        first_(entry * problem.rows),
        boxes_(static_cast<const Real*>(problem.boxes) + 4 * first_),
        points_(static_cast<const Real*>(problem.points) + 2 * first_),
        owners_(problem.indices + first_),
        weights_(static_cast<Real*>(problem.weights) + first_) {
    list_truths(entry);
    bound_runs();
  }

  // Until the last step, an owner is a place in `truths_`.
  void assign() {
    std::fill_n(owners_, problem_.rows, kNobody);
    std::fill_n(weights_, problem_.rows, 0);
    for (size_t place = 0; place < truths_.size(); ++place) choose(static_cast<int32_t>(place));
    for (const int32_t row : chosen_) {
      if (owners_[row] == kSeveral) owners_[row] = closest_truth(row);
      Truth<Real>& truth = truths_[owners_[row]];
      const Real own_overlap = overlap(truth, row);
      weights_[row] = alignment(score_of(truth, row), own_overlap);
      truth.most_overlap = greater(truth.most_overlap, own_overlap);
      truth.most_alignment = greater(truth.most_alignment, weights_[row]);
    }
    for (const int32_t row : chosen_) {
      const Truth<Real>& truth = truths_[owners_[row]];
      weights_[row] *= truth.most_overlap / (truth.most_alignment + static_cast<Real>(1e-9));
      owners_[row] = truth.index;
    }
    if (has_negative_score_) std::fill_n(weights_, problem_.rows, not_a_number<Real>());
  }

 private:
  struct Bounds {
    Real low[2], high[2];
  };

  struct Choice {
    Real alignment;
    int32_t row;

    // A better choice compares as less, so the worst choice is at the top of a heap.
    bool operator<(const Choice& other) const {
      return alignment > other.alignment || (alignment == other.alignment && row < other.row);
    }
  };

  void list_truths(int64_t entry) {
    const auto least = static_cast<Real>(problem_.min_side);
    const auto grow = [&](Real& low, Real& high) {
      if (high - low >= least) return;
      const Real centre = low + (high - low) / 2;
      low = centre - least / 2;
      high = centre + least / 2;
    };
    for (int32_t index = 0; index < problem_.truths; ++index) {
      const int64_t item = entry * problem_.truths + index;
      const int32_t label = problem_.labels[item];
      if (label < 0 || label >= problem_.classes) continue;
      const auto box =
          box_without_negative_sides(static_cast<const Real*>(problem_.truth) + 4 * item);
      Box<Real> reach = box;
      grow(reach.x1, reach.x2);
      grow(reach.y1, reach.y2);
      truths_.push_back({index, label, box, reach, aspect_angle(box)});
    }
  }

  void bound_runs() {
    constexpr Real kFar = std::numeric_limits<Real>::infinity();
    for (int64_t first = 0; first < problem_.rows && !truths_.empty(); first += kRun) {
      Bounds run{{kFar, kFar}, {-kFar, -kFar}};
      for (int64_t row = first; row < std::min(first + kRun, problem_.rows); ++row) {
        for (int axis = 0; axis < 2; ++axis) {
          run.low[axis] = lesser(run.low[axis], points_[2 * row + axis]);
          run.high[axis] = greater(run.high[axis], points_[2 * row + axis]);
        }
      }
      runs_.push_back(run);
    }
  }

  bool is_candidate(const Truth<Real>& truth, int64_t row) const {
    return truth.meets(points_ + 2 * row, points_ + 2 * row);
  }

  // The complete IoU, and 0 if that is negative or the box is not finite.
  Real overlap(const Truth<Real>& truth, int64_t row) const {
    const Real* const corners = boxes_ + 4 * row;
    if (!std::all_of(corners, corners + 4, [](Real x) { return is_finite(x); })) return 0;
    const Box<Real> box = box_without_negative_sides(corners);
    const DistanceIou<Real> bound(truth.box, box);
    return bound.value > 0 ? greater<Real>(0, bound.complete(truth.angle - aspect_angle(box))) : 0;
  }

  Real score_of(const Truth<Real>& truth, int64_t row) const {
    return with_element(problem_.score_element, [&](auto type) {
      const auto* const scores = static_cast<const decltype(type)*>(problem_.scores);
      return static_cast<Real>(
          convert<RealOf<decltype(type)>>(scores[(first_ + row) * problem_.classes + truth.label]));
    });
  }

  // Whether a row surely aligns worse than every choice in the full heap. Skipping such a row saves
  // computing its angle and its powers.
  bool is_hopeless(const Truth<Real>& truth, int64_t row, Real score) const {
    const Box<Real> box = box_without_negative_sides(boxes_ + 4 * row);
    return DistanceIou<Real>(truth.box, box).value < least_overlap_ && score <= 1;
  }

  Real alignment(Real score, Real overlap) const {
    if (!(score >= 0)) return 0;
    return greater<Real>(0, std::pow(score, static_cast<Real>(problem_.alpha)) *
                                std::pow(overlap, static_cast<Real>(problem_.beta)));
  }

  void choose(int32_t place) {
    const Truth<Real>& truth = truths_[place];
    best_.clear();
    least_overlap_ = -std::numeric_limits<Real>::infinity();
    for (int64_t first = 0; first < problem_.rows; first += kRun) {
      if (!truth.meets(runs_[first / kRun].low, runs_[first / kRun].high)) continue;
      for (int64_t row = first; row < std::min(first + kRun, problem_.rows); ++row) {
        if (!is_candidate(truth, row)) continue;
        const Real score = score_of(truth, row);
        has_negative_score_ |= score < 0;
        if (is_hopeless(truth, row, score)) continue;
        offer({alignment(score, overlap(truth, row)), static_cast<int32_t>(row)});
      }
    }
    for (const Choice& choice : best_) {
      int32_t& owner = owners_[choice.row];
      if (owner == kNobody) chosen_.push_back(choice.row);
      owner = owner == kNobody ? place : kSeveral;
    }
  }

  void offer(const Choice& choice) {
    if (choice.alignment == 0) return;
    if (is_full()) {
      if (!(choice < best_.front())) return;
      std::pop_heap(best_.begin(), best_.end());
      best_.pop_back();
    }
    best_.push_back(choice);
    std::push_heap(best_.begin(), best_.end());
    if (is_full() && problem_.beta >= 1) {  // with a margin for rounding
      least_overlap_ =
          std::pow(best_.front().alignment, static_cast<Real>(1 / problem_.beta)) * 0.999F;
    }
  }

  bool is_full() const { return static_cast<int64_t>(best_.size()) == problem_.per_truth; }

  int32_t closest_truth(int32_t row) const {
    int32_t closest = 0;
    Real most = -1;
    for (size_t place = 0; place < truths_.size(); ++place) {
      const Real own = is_candidate(truths_[place], row) ? overlap(truths_[place], row) : -1;
      if (own > most) closest = static_cast<int32_t>(place);
      most = greater(most, own);
    }
    return closest;
  }

  const TaskAlignedProblem& problem_;
  int64_t first_;
  const Real *boxes_, *points_;
  int32_t* owners_;
  Real* weights_;
  std::vector<Truth<Real>> truths_;
  std::vector<Bounds> runs_;
  std::vector<Choice> best_;
  Real least_overlap_ = 0;  // the overlap that a score of 1 needs to enter `best_`
  std::vector<int32_t> chosen_;
  bool has_negative_score_ = false;
};

}  // namespace

template <>
void solve(const TaskAlignedProblem& problem) {
  const Team team(20.0 * static_cast<double>(problem.batch * problem.rows));
  team.run(problem.batch, [&](int64_t entry, int /*thread*/) {
    with_real(problem.element,
              [&](auto type) { Assigner<decltype(type)>(problem, entry).assign(); });
  });
}

}  // namespace roipool::cpu
