// The taps of a job's boxes, worked out once for all of the job's blocks of channels.
#pragma once

#include <vector>

#include "cpu/runtime/tuning.h"
#include "cpu/sampling/align.h"

namespace roipool::cpu {

template <class Sampling, class Real, class Weight = Real>
class TapSchedule {
 public:
  // Calls body(TapList) for runs of the job's boxes, in order. Taps outside the window are left
  // out. Jobs with the same `key` must have the same boxes and window.
  template <class Body>
  void for_lists(const AlignProblem& problem, const Job& job, int64_t key, const Body& body) {
    for (int64_t first = 0; first < job.box_count; first += static_cast<int64_t>(kinds_.size())) {
      if (key != key_ || first != first_) fill(problem, job, first);
      key_ = key;
      first_ = first;
      body(TapList{job.boxes + first, kinds_.data(), static_cast<int64_t>(kinds_.size()),
                   starts_.data(), taps_.data()});
    }
  }

 private:
  void fill(const AlignProblem& problem, const Job& job, int64_t first) {
    kinds_.clear();
    taps_.clear();
    starts_.assign(1, 0);
    const auto most = static_cast<size_t>(tuning().listed_taps);
    for (int64_t i = first; i < job.box_count && taps_.size() + starts_.size() < most; ++i) {
      const auto box = Sampling::template box<Real>(problem, job.boxes[i]);
      kinds_.push_back(box.kind);
      add_axis(box.y, problem.regions.bins_y, job.window.y);
      add_axis(box.x, problem.regions.bins_x, job.window.x);
    }
  }

  template <class Axis>
  void add_axis(const Axis& axis, int32_t bins, Range window) {
    for (int32_t bin = 0; bin < bins; ++bin) {
      axis.for_taps(bin, {window.begin, lesser(window.end, axis.length)},
                    [&](Tap<Weight> tap) { taps_.push_back(tap); });
      starts_.push_back(static_cast<int64_t>(taps_.size()));
    }
  }

  int64_t key_ = -1, first_ = -1;
  std::vector<BoxKind> kinds_;
  std::vector<int64_t> starts_;
  std::vector<Tap<Weight>> taps_;
};

}  // namespace roipool::cpu
