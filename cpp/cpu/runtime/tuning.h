// The thresholds by which the CPU kernels choose their paths. They change no result but the last
// bits of score pooling and of gradients with respect to boxes.
#pragma once

#include "common/portable.h"

namespace roipool::cpu {

struct Tuning {
  // Waking a worker takes some microseconds, so each thread must be left with this much work.
  double nanoseconds_per_thread = 100e3;
  // With more jobs than threads, a thread that starts late does not hold up the call.
  int jobs_per_thread = 2;

  // A result this large would not stay in cache, and small pages would take longer to map than it
  // takes to compute.
  int64_t large_result_bytes = 8 << 20;
  // A thread keeps this much scratch between calls: mapping it anew can take as long as a kernel.
  int64_t kept_bytes = 24 << 20;
  // All threads together keep at most this much, so that a process on many cores does not hold
  // gigabytes.
  int64_t kept_bytes_in_all = 256 << 20;

  // A packed tile stays in one core's share of the last cache.
  int64_t tile_bytes = 4 << 20;
  // A window that stays in the second cache is packed at once, as short rows transpose badly.
  int64_t still_tile_bytes = 1 << 20;
  // One box may take this many tiles' space before it is read without scratch, which is far slower.
  int64_t oversize_tiles = 12;
  // Packing a channels-last window pays once its boxes cover each cell this often.
  double reads_that_repay_packing = 8;
  // Reading one channel at a time costs as much as packing this many elements.
  double scalar_read_cost = 5;
  // The channels in a job. When the features are read in place, more channels would push a row of
  // bins out of the first cache. When they are packed, fewer channels would leave cache lines half
  // used. With channels last, a packed job takes more channels, to write longer runs of the result.
  int64_t in_place_channels = 512;
  int64_t min_packed_channels = 16;
  int64_t max_packed_channels_last = 128;
  int64_t max_packed_channels_first = 64;

  // Pooling: these two limits keep a thread's scratch under 64 MB for any boxes.
  int64_t strip_schedule_bytes = 30 << 20;
  int64_t shared_maxima_bytes = 4 << 20;
  // Taking a cell into a column's maximum also loads and stores it, so it counts as this many
  // reads.
  double column_read_cost = 1.5;
  // Channels in a job of pooling's backward pass: a few cache lines of a bin, or a few planes.
  int64_t pool_adjoint_channels_last = 32;
  int64_t pool_adjoint_channels_first = 8;

  // Align's backward pass: the channels of a job, and its sums, which stay in the second cache.
  int64_t gradient_channels_last = 128;
  int64_t gradient_channels_first = 32;
  int64_t sum_bytes = 1 << 20;

  // Align: the taps that are listed at a time, a few megabytes.
  int64_t listed_taps = 1 << 18;
  // With no more channels than this, a map whose channels come first is narrow.
  int64_t narrow_channels_first = 4;
  // In the forward pass, so is a channels-last map whose cells fit in this many vectors.
  int64_t narrow_vectors = 4;
  // Align of narrow maps: past these limits, adding up whole rows reads far more than the taps do,
  // or takes much scratch.
  int64_t row_vectors_for_a_tap = 2;
  int64_t row_elements = 1 << 20;

  // Points: the most bytes that a thread's sums take, in cases where smaller parts would mean too
  // many scans.
  int64_t most_point_sum_bytes = 32 << 20;
  // Sorting a point by its place pays only for cells of this size or more.
  int64_t cell_bytes_to_sort_points = 256;
  // Looking through the points once more costs as much as adding this many channels of each point.
  int64_t channels_for_a_scan = 4;

  // Deformable convolution: a panel's pixels, and the channels of each pixel that a step samples.
  // Such columns, and a strip of their weights, stay in the second cache.
  int64_t panel_pixels = 96;
  int64_t panel_depth = 640;

  // Ranking: if only one score in this many takes part, all the scores that take part are sorted.
  int64_t scores_for_one_picked_out = 64;
  // NMS: a round with fewer tests than this is over before a helper has joined.
  int64_t pairs_that_repay_helpers = 20000;
  // A group gets a grid once it has kept `boxes_that_repay_a_grid` boxes, and a finer grid each
  // time that its kept boxes have grown by the factor `grid_growth`. A grid has enough cells for
  // each to hold `boxes_in_a_cell` boxes by the next growth, unless the boxes are larger than such
  // cells.
  int64_t boxes_that_repay_a_grid = 256;
  int64_t grid_growth = 8;
  int64_t boxes_in_a_cell = 32;
  // The widest that a cell may be, in typical boxes. It matters where boxes lie in distant
  // clusters.
  double most_cores_across_a_cell = 4;
  // A kept box that touches more than `most_cells_for_a_box` cells goes to a coarser grid. There
  // are at most `most_grids` grids.
  int64_t most_cells_for_a_box = 32;
  int most_grids = 8;
  // With more kept boxes than this, their cells no longer fit in the second cache.
  int64_t boxes_that_repay_prefetching = 12000;
  // Soft-NMS: sorting a box by its place costs as much as rescoring it in this many steps.
  int64_t steps_that_repay_sorting = 32;

  // Score pooling: the fewest elements that are worth a task, and the most partial sums for a row.
  int64_t score_piece_elements = 1 << 17;
  int64_t max_score_pieces = 16;

  // Set by tests alone. Zero leaves the choice to the planner.
  int forced_threads = 0;
  int forced_access = 0;  // an Access
};

const Tuning& tuning();

// For tests, while no call runs: makes small inputs take the paths of large ones. Zero is the
// default.
void override_tuning(int threads, int access, int64_t tile_bytes);

}  // namespace roipool::cpu
