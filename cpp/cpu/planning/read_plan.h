// Splits a forward pass into jobs, and chooses how each one reads the features.
#pragma once

#include <functional>
#include <vector>

#include "cpu/planning/jobs.h"
#include "cpu/runtime/team.h"

namespace roipool::cpu {

// A rough time on one core for reading these footprints and writing the result.
double estimated_nanoseconds(const Regions& regions, const std::vector<Footprint>& footprints);

inline int64_t max_packed_channels(const Regions& regions) {
  return regions.channels_last ? tuning().max_packed_channels_last
                               : tuning().max_packed_channels_first;
}

// Box numbers, ordered by level, image and top row.
std::vector<int64_t> order_by_place(const std::vector<Footprint>& footprints);

class ReadPlan {
 public:
  // `may_roll` says whether the kernel heeds `Job::rolling_rows`.
  ReadPlan(const Regions& regions, std::vector<MapShape> maps,
           const std::vector<Footprint>& footprints, int64_t max_job_boxes, bool may_roll,
           const Team& team);

  // Calls body(job, thread) for every job.
  void run(bool bypass_cache, const std::function<void(const Job&, int)>& body) const;

 private:
  // A run of `order_`, all of one image.
  struct Group {
    int64_t begin, end;
    Window window;
    double reads, box_cells;
    int32_t tallest;
  };

  const Footprint& at(int64_t position) const { return footprints_[order_[position]]; }
  Group group(int64_t begin, int64_t end, int64_t max_cells, double max_reads) const;
  int64_t tile_cells(const Window& window, int32_t tallest) const;
  double share_of_reads(int64_t block) const;
  bool worth_packing(const Group& image) const;
  bool overruns_array(const Footprint& footprint) const;
  void add_in_place(const Group& image);
  int64_t packed_channels(const Group& boxes) const;
  void add_tile(const Group& boxes, int64_t block);
  void add_packed(const Group& boxes);
  void add_position_sensitive(const Group& image);
  void add_jobs(const Group& boxes, Access access, int64_t block);

  Regions regions_;
  std::vector<MapShape> maps_;
  const std::vector<Footprint>& footprints_;
  int64_t max_job_boxes_;
  bool may_roll_;
  const Team& team_;
  int64_t lanes_;
  double total_reads_ = 0;
  std::vector<int64_t> order_;
  // The first job of each group. The group's other jobs differ from it only in their channels.
  std::vector<Job> first_jobs_;
  std::vector<int64_t> job_ends_;
};

}  // namespace roipool::cpu
