// Orders a pooling job's rows of bins from the top of the map down. The rows of the map then pass
// through the cache once, strips that start on the same row can share their column maxima, and
// tall strips can share the maxima of bands of rows.
#pragma once

#include <vector>

#include "cpu/pool/pool.h"
#include "cpu/pool/read_costs.h"

namespace roipool::cpu {

class StripSchedule {
 public:
  // The most boxes that a job may have, so that its schedule and its staged results stay small.
  static int64_t max_boxes(const PoolProblem& problem);

  // The returned list is valid until the next call. Jobs that differ only in their channels are
  // scheduled once.
  StripList strips(const PoolProblem& problem, const Job& job);

 private:
  using Place = std::vector<Strip>::iterator;

  template <class Real>
  void cut_boxes(const PoolProblem& problem, const Job& job);
  void sort_by_rows();
  void choose_bands(const Regions& regions, const Job& job);
  Place end_of_sharing(const Regions& regions, const Job& job, Place begin, Place end) const;
  void share_columns(const Regions& regions, const Job& job);
  void assign_slots(const Regions& regions, int64_t boxes);

  const int64_t* scheduled_boxes_ = nullptr;
  std::vector<Strip> strips_, spare_;
  std::vector<Range> columns_;
  ReadCosts costs_;
  int32_t slots_ = 0, bands_ = 0;
};

}  // namespace roipool::cpu
